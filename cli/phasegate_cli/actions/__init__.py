"""What each command does, one module each. A module is imported only when its command runs."""

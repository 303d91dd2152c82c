"""Everything between an admitted request and the backend's answer."""

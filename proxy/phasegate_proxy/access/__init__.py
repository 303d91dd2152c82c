"""What the access steps share: finding credentials, checking them, and keeping verdicts."""

"""What the operator and the proxy both need. Nothing here does I/O."""

"""Scripts in real workers."""

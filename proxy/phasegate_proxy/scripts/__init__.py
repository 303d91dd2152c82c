"""Runs the platform's Python scripts inside a worker. Scripts import `phasegate`, not this."""

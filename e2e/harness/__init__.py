"""Tools for tests that run real processes."""

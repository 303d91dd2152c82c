"""Limits on real stores."""

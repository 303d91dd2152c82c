"""Answers `explain`, `status` and `top` from a running proxy. Unasked, it costs nothing."""

MOST_LISTED = 100
"""The longest that a list in an answer may be."""

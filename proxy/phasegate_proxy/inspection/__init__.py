"""Answers `explain`, `status` and `top` from a running proxy. Unasked, it costs nothing."""

"""Explain, logs, metrics, traces and the live commands, across real processes."""

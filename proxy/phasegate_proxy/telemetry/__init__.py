"""Logs and metrics: each worker's `recorder` reports to the supervisor's `collector`."""

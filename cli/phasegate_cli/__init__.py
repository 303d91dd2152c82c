"""The `phasegate` command: wiring and presentation only."""

"""One module per step kind. Each has a `build` that prepares the step when a policy is loaded."""

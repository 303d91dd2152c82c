"""The access steps, in a real proxy."""

"""The way to a running gateway, for `explain`, `status` and `top`."""

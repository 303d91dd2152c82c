"""OpenTelemetry traces: one server span for each request. None of it runs while they are off."""

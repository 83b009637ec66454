"""Turns OpenTelemetry traces into requests: `otlp`, then `spans`, `stored` and `merge`."""

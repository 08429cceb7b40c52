"""Runs as OpenTelemetry traces, in the GenAI semantic conventions."""

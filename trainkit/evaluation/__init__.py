"""Metrics, validation and completeness."""

"""Calibrated items, and their file."""

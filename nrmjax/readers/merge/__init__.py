"""Joining what the readers found into one `Responses`."""

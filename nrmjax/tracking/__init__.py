"""Comparisons that may use a fit or a bank."""

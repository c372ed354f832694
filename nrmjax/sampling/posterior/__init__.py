"""Draws with names: their groups, tables, verdict and file."""

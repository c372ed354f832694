"""Choosing a short test."""

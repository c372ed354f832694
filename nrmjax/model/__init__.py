"""Psychometric models: pure functions of their parameters."""

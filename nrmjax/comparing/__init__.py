"""Paired differences between runs. No JAX."""

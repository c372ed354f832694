"""Bytes to text, text to rows, and what a label or a reply says. No JAX."""

"""Writing files safely, and reading bytes as text, JSON and rows. No JAX."""

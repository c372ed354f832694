"""What an LLM's reply says, as text or as a server's list of tokens. No JAX."""

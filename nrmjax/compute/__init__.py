"""Where JAX runs, and how it compiles."""

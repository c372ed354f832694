"""The two posteriors as NumPyro models. Read plain.py first."""

"""The sampler: NumPyro's NUTS, in whitened coordinates, on the fit's fast gradient."""

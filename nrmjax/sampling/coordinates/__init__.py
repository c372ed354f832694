"""The whitened coordinates in which NUTS moves."""

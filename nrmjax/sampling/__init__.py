"""Drawing from the posterior with NUTS."""

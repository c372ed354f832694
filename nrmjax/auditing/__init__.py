"""Finding broken items, and mending them."""

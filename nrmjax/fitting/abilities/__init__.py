"""An ability per group of items."""

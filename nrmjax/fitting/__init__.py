"""Finding the mode and its errors, on arrays without names."""

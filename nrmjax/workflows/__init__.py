"""`fit` and `sample`: check the arguments once, then do the work."""

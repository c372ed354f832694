"""Recognising the same item in two sets of responses."""

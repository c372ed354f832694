"""Tables of answers, long or wide."""

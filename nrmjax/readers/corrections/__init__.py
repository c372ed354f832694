"""A reviewer's decisions on items, and the responses that follow from them."""

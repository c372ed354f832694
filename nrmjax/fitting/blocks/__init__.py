"""The likelihood in blocks of items: their layout, a pass over them, and fast derivatives."""

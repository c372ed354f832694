"""The objective in blocks: their layout, the devices, and fast derivatives."""

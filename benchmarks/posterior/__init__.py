"""How well `sample` mixes, whether its intervals hold, and how fast it is."""

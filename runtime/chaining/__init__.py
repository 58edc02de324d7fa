"""A frame's way through the graphs, and the state that it leaves behind."""

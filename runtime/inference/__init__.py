"""A batch's way through the graphs, and the state that it leaves behind."""

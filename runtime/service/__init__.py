"""`run`: its settings, events, and the outputs that they go to."""

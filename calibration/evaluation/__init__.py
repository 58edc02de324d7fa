"""`eval`: how well each gear does, through the real runtime."""

"""Fitting an OOD scorer, which flags unknown frames, into a bundle."""

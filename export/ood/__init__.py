"""Fitting a detector of unknown frames into a bundle."""

"""Noticing, with no labels, that a model may have gone stale."""

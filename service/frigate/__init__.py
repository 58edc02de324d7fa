"""Beside Frigate: the objects that it tracks become crops, and their events its sub labels."""

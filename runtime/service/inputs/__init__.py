"""Crops from other programs: requests over HTTP, and the objects that Frigate tracks."""

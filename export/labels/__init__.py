"""Label files as people and their tools save them. The model's number of classes settles most doubts."""

from .reader import Labels, read_labels

__all__ = ["Labels", "read_labels"]

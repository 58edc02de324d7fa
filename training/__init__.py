"""The networks, and what needs gradients."""

from ..core import needs_extra

with needs_extra("cpu,export"):
    from .command import train

__all__ = ["train"]

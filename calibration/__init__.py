"""What is measured or fitted without gradients."""

from ..core.errors import needs_extra

with needs_extra("cpu"):
    from .evaluation import evaluate

__all__ = ["evaluate"]

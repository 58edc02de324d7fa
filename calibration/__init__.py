"""What is measured or fitted without gradients."""

from ..core.errors import needs_extra

with needs_extra("cpu"):
    from .evaluating.command import evaluate
    from .explaining import explain

__all__ = ["evaluate", "explain"]

"""What is measured or fitted without gradients."""

from ..core import needs_extra

with needs_extra("cpu"):
    from .evaluation.command import evaluate
    from .evaluation.comparison import compare
    from .heat_map import explain

__all__ = ["compare", "evaluate", "explain"]

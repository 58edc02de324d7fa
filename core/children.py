"""Running a little of our own Python in another process."""

import sys


def python_command(code: str) -> list[str]:
    """It imports what this process would, and nothing from the current folder besides."""
    return [sys.executable, "-c", f"import sys; sys.path = {list(map(str, sys.path))!r}; {code}"]

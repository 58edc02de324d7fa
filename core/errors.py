"""The error that users see, and the commonest cause of it: a missing extra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

SECRETS = {
    r"\b([a-zA-Z]{3,9}:/+)[^\s/:]*:.*@": r"\1***@",
    r"(?<![\w.-])[\w.-]+:(?!/+\*)\S{1,200}@": "***@",  # with its scheme forgotten or mistyped
    r"\?\w+=\S+": "?***",
}


class GearshiftError(Exception):
    """A problem that the user can mend. Its message gives the cause and the remedy."""

    def __init__(self, message: str) -> None:
        # A camera's address may be typed wherever a path belongs, and messages quote paths.
        for secret, masked in SECRETS.items():
            message = re.sub(secret, masked, message)
        super().__init__(message)


class EngineError(GearshiftError):
    """One graph cannot run on this backend. Another gear still may."""


class OutOfMemory(EngineError):
    pass


class NotCached(EngineError):
    """A read-only cache lacks the engine."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports: name the extra that provides a missing package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GearshiftError(
            f"The package '{error.name}' is not installed. It comes with gearshift[{extra}]: "
            f'in the gearshift checkout, run pip install ".[{extra}]".'
        ) from error
    except ImportError as error:
        clash = "numpy" in str(error).lower() or "_ARRAY_API" in str(error) or not str(error)
        remedy = 'It was built for numpy 1: pip install "numpy<2".' if clash else "Install it again."
        raise GearshiftError(
            f"A package of gearshift[{extra}] cannot load: {first_line(error)}. {remedy}"
        ) from error


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__

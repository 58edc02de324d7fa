"""The error that users see, and the commonest cause of it: a missing extra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HOST = r"(?:\*\*\*@)?[\w.:\[\]-]+"
SECRETS = {
    r"\b([a-zA-Z]{3,9}:/+)[^\s/:]*:.*@": r"\1***@",
    r"(?<![\w.-])[\w.-]+:(?!/+\*)\S{1,200}@": "***@",  # with its scheme forgotten or mistyped
    r"\?\w+=\S+": "?***",
    # A path may hold a password too: after a scheme, a port or a numbered host.
    rf"(?i)\b((?:[a-z]{{3,5}}:/{{1,2}}|(?:rtsps?|https?)/{{1,2}}){HOST})/\S+": r"\1/***",
    r"(?<![\w/.-])((?:[\w.-]+|\[[\w:]+\]):\d{2,5}|\d+(?:\.\d+){3})/\S+": r"\1/***",
}
JETSON_RELEASE = Path("/etc/nv_tegra_release")
FROM_JETPACK = "Run sudo apt install nvidia-jetpack, and make the environment with --system-site-packages."
FOR_NUMPY_1 = '"numpy<2" "ml_dtypes<0.6" scipy'  # the newest of the other two need numpy 2
# There, the extras `cpu` and `gpu` would bring an OpenCV that hides JetPack's.
ON_A_JETSON = {
    "cv2": FROM_JETPACK,
    "numpy": "Run sudo apt install python3-numpy, and make the environment with --system-site-packages.",
    "onnxruntime": f"Only the CPU and teaching need it: run pip install onnxruntime {FOR_NUMPY_1}.",
}


class GearshiftError(Exception):
    """A problem that the user can mend. Its message gives the cause and the remedy."""

    def __init__(self, message: str) -> None:
        # A camera's address may be typed wherever a path belongs, and messages quote paths.
        for secret, masked in SECRETS.items():
            message = re.sub(secret, masked, message)
        super().__init__(message)


class FailedGate(GearshiftError):
    """The model was measured, and is not as good as was asked."""


class EngineError(GearshiftError):
    """One graph cannot run on this backend. Another gear still may."""


class OutOfMemory(EngineError):
    pass


class WrongResults(EngineError):
    """An engine's outputs differ from those that its graph gave at export."""

    WORDS = "gives wrong results"  # these identify the error when it is read back from a cache


def is_jetson() -> bool:
    return JETSON_RELEASE.exists()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports: name the extra that provides a missing package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GearshiftError(
            f"The package '{error.name}' is not installed. {_install_advice(extra, error.name or '')}"
        ) from error
    except ImportError as error:
        clash = "numpy" in str(error).lower() or "_ARRAY_API" in str(error) or not str(error)
        remedy = f"It was built for numpy 1: pip install {FOR_NUMPY_1}." if clash else "Install it again."
        raise GearshiftError(
            f"A package that this needs cannot load: {first_line(error)}. {remedy}"
        ) from error


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def cause_of(error: Exception) -> str:
    """A sentence for the log, whoever raised it."""
    return str(error if isinstance(error, GearshiftError) else GearshiftError(f"{first_line(error)}."))


def check_format(what: object, kind: str, found: int, known: int) -> None:
    if found > known:
        raise GearshiftError(f"{what} has the newer {kind} format {found}. Upgrade gearshift.")


def _install_advice(extra: str, package: str) -> str:
    pins = f" {FOR_NUMPY_1}" * is_jetson()
    if is_jetson():
        if package in ON_A_JETSON:
            return ON_A_JETSON[package]
        if not (extra := re.sub("^[cg]pu,?", "", extra)):
            return f"Run pip install {package}{pins}."
    return f'It comes with gearshift[{extra}]: in the gearshift checkout, run pip install ".[{extra}]"{pins}.'

"""`doctor`: the machine, and perhaps a bundle and a source tried on it."""

import functools
from pathlib import Path

from ...core import Cache, GearshiftError, StrPath
from ...devices.diagnosis import MachineReport, describe_machine, safe_backend, try_backends
from .checkup import Checkup, check_up


class Diagnosis(MachineReport):
    check: Checkup | None


def doctor(
    root: StrPath = "/",
    *,
    check: StrPath | None = None,
    source: StrPath | int | None = None,
    backend: str = "auto",
    cache: StrPath | None = None,
) -> Diagnosis:
    """What `gearshift doctor --json` prints. /sys, /proc and /etc are read under `root`.

    `check` is a bundle: each of its gears is built, probed and timed, and the best runs `source` for 20 s.
    """
    if source is not None and check is None:
        raise GearshiftError("A source is tried with a bundle: gearshift doctor --check BUNDLE SOURCE.")
    if not Path(root).is_dir():
        raise GearshiftError(f"{root} is not a folder. --root names the one that holds sys, proc and etc.")
    backends = functools.cache(try_backends)
    checkup = None
    if check is not None:  # which refuses a mistyped path before any backend is tried
        checkup = check_up(check, source, lambda: safe_backend(backend, backends()), Cache(cache), Path(root))
    return Diagnosis(**describe_machine(Path(root), backends()), check=checkup)

"""Running a script in a new process, with this gearshift or with the first release."""

import subprocess
import sys
from pathlib import Path

from common import CHECKOUT, MODEL, WORK, skip

FIRST_RELEASE = "a1145cc"
EXPORT_SCRIPT = """
import sys
from gearshift.export import export
export(sys.argv[1], sys.argv[2], resolutions=[int(sys.argv[3])])
"""


def python(script: str, *arguments: object, code: Path | None = None) -> list[str]:
    """What it prints, in a new process, with the gearshift that is under `code` if that is given."""
    path = f"import sys; sys.path.insert(0, {str(code)!r})" * bool(code)
    command = [sys.executable, "-c", path + script, *map(str, arguments)]
    return subprocess.run(command, cwd=WORK, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def first_release_code() -> Path:
    if not (code := WORK / FIRST_RELEASE).exists():
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            skip(f"This checkout's history lacks {FIRST_RELEASE}.")
        (code / "gearshift").mkdir(parents=True)
        subprocess.run(["tar", "-xC", code / "gearshift"], input=archive.stdout, check=True)
    return code


def first_release_bundle(side: int) -> Path:
    if not (bundle := WORK / f"{FIRST_RELEASE}-{side}.bundle").exists():
        python(EXPORT_SCRIPT, f"timm:{MODEL}", bundle, side, code=first_release_code())
    return bundle

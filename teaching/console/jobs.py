"""Slow work in another process, so that it holds up no answer and its memory comes back."""

import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import IO

from ...core.children import python_command

NICENESS = 5


class Job:
    """The code may print the share that is done. If it fails, its last line on stderr is the `error`."""

    def __init__(self, code: str, given: bytes = b"") -> None:
        self.progress, self.running = 0.0, True
        self.error: str | None = None
        errors = tempfile.TemporaryFile()  # noqa: SIM115  # the thread closes it
        self._process = subprocess.Popen(
            python_command(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        )
        with suppress(AttributeError, OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, NICENESS)
        threading.Thread(target=self._follow, args=[given, errors], name="gearshift job", daemon=True).start()

    def stop(self) -> None:
        self._process.kill()

    def _follow(self, given: bytes, errors: IO[bytes]) -> None:
        with errors, self._process as process:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(given)
            for line in process.stdout:
                with suppress(ValueError):
                    self.progress = float(line)
            if process.wait() < 0:
                self.error = "It was stopped, perhaps because memory ran out."
            elif process.returncode:
                errors.seek(0)
                self.error = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.running = False

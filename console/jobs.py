"""Slow work in another process, so that it holds up no answer and its memory comes back."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from ..core import GearshiftError, encode_call, make_call, python_command

NICENESS = 5


class Job:
    """The call may print the share that is done. If it fails, its last other line is the `error`."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        call = encode_call(function, *arguments)
        self.progress = 0.0
        self.running = True
        self.error: str | None = None
        command = python_command(f"from {__name__} import main; main()")
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        with suppress(AttributeError, OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, NICENESS)
        threading.Thread(target=self._follow, args=[call], name="gearshift job", daemon=True).start()

    def stop(self) -> None:
        self._process.kill()

    def _follow(self, call: bytes) -> None:
        last_line = b""
        with self._process as process:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(call)
            for line in process.stdout:
                try:
                    self.progress = float(line)
                except ValueError:
                    last_line = line.strip() or last_line
            if process.wait() < 0:
                self.error = "It was stopped, perhaps because memory ran out."
            elif process.returncode:
                self.error = last_line.decode(errors="replace")
        self.running = False


def main() -> None:
    try:
        make_call()
    except (GearshiftError, OSError) as error:
        sys.exit(str(error))

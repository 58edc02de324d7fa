"""Slow work in another process, so that it holds up no answer and its memory comes back."""

import os
import subprocess
import threading
from contextlib import suppress

from ..core import python_command

NICENESS = 5


class Job:
    """The code may print the share that is done. If it fails, its last other line is the `error`."""

    def __init__(self, code: str, given: bytes = b"") -> None:
        self.progress = 0.0
        self.running = True
        self.error: str | None = None
        self._process = subprocess.Popen(
            python_command(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        with suppress(AttributeError, OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, NICENESS)
        threading.Thread(target=self._follow, args=[given], name="gearshift job", daemon=True).start()

    def stop(self) -> None:
        self._process.kill()

    def _follow(self, given: bytes) -> None:
        last_words = b""
        with self._process as process:
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(given)
            for line in process.stdout:
                try:
                    self.progress = float(line)
                except ValueError:
                    last_words = line.strip() or last_words
            if process.wait() < 0:
                self.error = "It was stopped, perhaps because memory ran out."
            elif process.returncode:
                self.error = last_words.decode(errors="replace")
        self.running = False

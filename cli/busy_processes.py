"""Real competition for the CPU, for the demo."""

import os
import subprocess
import sys

from ..devices.cores import usable_cores

# It ends by itself if we are killed.
BUSY_LOOP = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


class BusyProcesses:
    """One busy process for each core, switched on and off."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def switch(self, on: bool) -> None:
        if on and not self._processes:
            command = [sys.executable, "-S", "-c", BUSY_LOOP, str(os.getpid())]
            self._processes = [
                subprocess.Popen(command, start_new_session=True) for _ in range(usable_cores())
            ]
        while not on and self._processes:
            process = self._processes.pop()
            process.kill()
            process.wait()

    def close(self) -> None:
        self.switch(False)

"""Telling systemd that the service is ready, and that it is not stuck. Without `Type=notify`, nothing."""

import math
import os
import socket
import time
from contextlib import suppress

FEEDS = 4  # in each of the watchdog's periods


class Systemd:
    def __init__(self) -> None:
        address, period_us = os.environ.get("NOTIFY_SOCKET", ""), os.environ.get("WATCHDOG_USEC", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = period_us.isdecimal() and os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
        self._every_s = int(period_us) / 1e6 / FEEDS if watched else math.inf
        self._fed = 0.0

    def feed_watchdog(self) -> None:
        if time.monotonic() - self._fed >= self._every_s:
            self._fed = time.monotonic()
            self.tell("WATCHDOG=1")

    def tell(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

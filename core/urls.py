"""Addresses of cameras and brokers, read as people type them and shown without their secrets."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from .errors import GearshiftError

HOST = r"(?P<host>[\w.-]+|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?"

PLAIN_WORD = re.compile(
    r"\d{1,3}|(?:av|axis|bin|cam|camera|capture|cgi|ch|channel|current|ext|feed|h|hevc|high|image|img|isapi"
    r"|jpe?g|live|low|m?jpe?g|main|media|amp|mp|mpeg|onvif|picture|preview|profile|realmonitor|rtsp|sdp|shot"
    r"|smp|snap|still|stream|streaming|sub|track|ts|video|view|webcam"
    # Places, as restreamers have in their paths.
    r"|back|balcony|barn|basement|bell|bird|car|door|drive|driveway|east|entrance|feeder|front|garage|garden"
    r"|gate|hall|kitchen|left|line|living|lot|north|office|park|parking|patio|porch|rear|right|room|shed|shop"
    r"|side|south|street|west|yard){1,3}s?"
)


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int | None
    path: str = field(repr=False)  # with its query, where some cameras want the password
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Unlike urlsplit, this takes a password that holds a bare #, ? or @."""
        scheme, _, rest = text.strip().partition("://")
        login, _, place = rest.rpartition("@")
        if re.match(rf"(.*@)?{HOST}(/|\?\w+=)", login):
            raise GearshiftError(
                f"It is unclear where the password ends in a {scheme} address. "
                "Write %2F for a / in the password, and %40 for an @ after the host."
            )
        found = re.fullmatch(rf"{HOST}(?P<path>[/?].*)?", place)
        if not found or int(found["port"] or 0) > 65535:
            raise GearshiftError(
                f"A {scheme} address has no valid host and port after its user and password."
            )
        user, colon, password = login.partition(":")
        return cls(
            scheme.lower(),
            found["host"],
            int(found["port"]) if found["port"] else None,
            found["path"] or "",
            unquote(user) if login else None,
            unquote(password) if colon else None,
        )

    def __str__(self) -> str:
        """Safe to show: no login, no query, and of the path only what cameras commonly have in theirs.

        Any other word might be a password.
        """
        path = self.path.partition("?")[0]
        words = re.findall(r"[^\W\d_]+|\d+", path.lower())
        is_plain = re.fullmatch(r"[\w/.-]*", path) and all(map(PLAIN_WORD.fullmatch, words))
        return self.origin + path * bool(is_plain)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self._place}"

    def with_secrets(self) -> str:
        login = ":".join(quote(part, safe="") for part in (self.user, self.password) if part is not None)
        return f"{self.scheme}://{login}{'@' * bool(login)}{self._place}{self.quoted_path}"

    @property
    def quoted_path(self) -> str:
        return quote(self.path, safe="/?&=:,;+%!$*()[]")

    @property
    def _place(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

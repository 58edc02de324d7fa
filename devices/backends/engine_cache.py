"""Plans on disk, keyed by graph content, GPU and TensorRT version, so identical boards can share them."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import filelock

from ...bundle import GraphFile
from ...core import Cache, EngineError, OutOfMemory, WrongResults, log

T = TypeVar("T")
Build = Callable[[bytes], tuple[bytes, bytes]]  # from a timing cache, to a plan and the grown timing cache

CHECKSUM_BYTES = 32
FAILED = ".failed"


def forget_failures(cache: Cache) -> None:
    for path in cache.folder.glob(f"*{FAILED}"):
        with suppress(OSError):
            path.unlink()


class EngineCache:
    def __init__(self, cache: Cache, machine: str, mode: str) -> None:
        """Plans belong to a kind of `machine`, and timings to its power `mode`."""
        self._cache = cache
        self._machine = machine
        self._timings = f"{_key(mode)}.timings"

    def holds(self, digest: str, batch: int) -> bool:
        return self._cache.holds(f"{_key(self._machine, digest, batch)}.engine")

    def obtain(self, graph: GraphFile, batch: int, build: Build, accept: Callable[[bytes], T]) -> T:
        """What `accept` makes of the cached plan or, where it raises EngineError, of a new one."""
        key = _key(self._machine, graph.digest, batch)
        problem = "there is none for this graph, GPU and TensorRT version"
        if seen := self._cache.read(f"{key}.engine"):
            try:
                return accept(_unsealed(seen))
            except OutOfMemory:  # the plan is sound, and building it again would need even more
                raise
            except EngineError as error:
                problem = f"the cached one is unusable. {str(error).rstrip('.')}"
        if failure := self._cache.read(f"{key}{FAILED}"):  # or every start would spend minutes failing
            reason = failure.decode(errors="replace")
            kind = WrongResults if WrongResults.WORDS in reason else EngineError
            raise kind(f"{reason} `gearshift build` tries again.")

        lock = filelock.FileLock(self._cache.folder / "build.lock")  # builds would spoil each other's timings
        try:
            self._cache.write("writable", b"")
            lock.acquire()
        except OSError as error:
            raise EngineError(
                f"{self._cache.folder} is read-only and lacks an engine for {graph.name} at batch {batch}: "
                f"{problem}. Run `gearshift build` with the same options and a writable --cache."
            ) from error
        try:
            if (latest := self._cache.read(f"{key}.engine")) and latest != seen:  # built while we waited
                return accept(_unsealed(latest))
            level = logging.WARNING if seen else logging.INFO
            log.log(level, "Building an engine for %s: %s.", graph.name, problem)
            return self._build(key, build, accept)
        except EngineError as error:
            if not isinstance(error, OutOfMemory):
                self._cache.write(f"{key}{FAILED}", str(error).encode())
            raise
        finally:
            lock.release()

    def _build(self, key: str, build: Build, accept: Callable[[bytes], T]) -> T:
        timings = b""
        with suppress(EngineError):  # there are none yet, or they are damaged
            timings = _unsealed(self._cache.read(self._timings) or b"")
        plan, timings = build(timings)
        self._cache.write(f"{key}.engine", _sealed(plan))  # first: memory may be short just after a build
        engine = accept(plan)
        self._cache.write(self._timings, _sealed(timings))  # last: kernels that gave wrong results stay out
        return engine


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _sealed(data: bytes) -> bytes:
    return hashlib.sha256(data).digest() + data


def _unsealed(sealed: bytes) -> bytes:
    """TensorRT trusts what it deserialises, so damage must be caught first."""
    data = sealed[CHECKSUM_BYTES:]
    if hashlib.sha256(data).digest() != sealed[:CHECKSUM_BYTES]:
        raise EngineError("Its file is cut off or altered.")
    return data

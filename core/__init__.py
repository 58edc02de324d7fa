"""What every layer shares. Internal; programs use `gearshift.runtime`."""

import os

from .box import Box
from .cache import Cache
from .children import Crashed, call_in_child, encode_call, make_call, python_command
from .errors import (
    FROM_JETPACK,
    EngineError,
    FailedGate,
    GearshiftError,
    OutOfMemory,
    WrongResults,
    cause_of,
    check_format,
    first_line,
    is_jetson,
    needs_extra,
)
from .files import StrPath, digest_of, file_sha256, hold, is_held, sync, write_atomically
from .progress import LOG_EVERY_S, log, track
from .tables import read_table
from .text import (
    ALERTS_FOLDER,
    HEAT_FOLDER,
    SNAPSHOT_NAME,
    UNLABELLED,
    WHOLE_LABEL,
    folder_name,
    label_of_folder,
    plain,
    printable,
    read_text,
)
from .threads import back_off, persist, restarts, start_thread
from .urls import HOST, Url
from .version import VERSION

# These libraries report usage unless told otherwise before their import. Every layer imports this first.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")

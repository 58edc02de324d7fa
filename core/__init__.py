"""What every layer shares. Internal; programs use `gearshift.runtime`."""

import os

# These libraries report usage unless told otherwise before their import. Every layer imports this first.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")

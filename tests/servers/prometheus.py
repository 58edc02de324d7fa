"""The real Prometheus, which scrapes some ports on loopback under the manual's alert rules."""

import json
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from . import Server, free_port, program

FLEET = Path(__file__).parent.parent.parent / "docs/fleet"


class Prometheus(Server):
    def __init__(self, folder, ports):
        job = {
            "job_name": "gearshift",
            "static_configs": [{"targets": [f"127.0.0.1:{each}" for each in ports]}],
        }
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": every, "rule_files": [str(FLEET / "alerts.yml")], "scrape_configs": [job]}
        (file := folder / "prometheus.yml").write_text(json.dumps(config))
        flags = f"--config.file={file}", f"--storage.tsdb.path={folder / 'prometheus'}"
        super().__init__(
            port := free_port(), program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"
        )

    def query(self, expression):
        """Each series' labels, with its `value`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        address = f"http://127.0.0.1:{self.port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            found = json.load(opener.open(address, timeout=20))["data"]["result"]
        except urllib.error.HTTPError as reply:
            assert reply.code == 503, reply.read()  # it is starting
            return []
        return [each["metric"] | {"value": float(each["value"][1])} for each in found]

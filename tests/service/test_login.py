"""Who may use `run --http`."""

import json
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from helpers import picture, png
from servers import Service, free_port, wait_for

from gearshift.service.command import started
from gearshift.service.http import server

SITE = Path(__file__).parents[1] / "released/b6dd9b3/site"
PHOTO = png(picture("red"))
FLAGS = "--gear=r16-fp32", "--http=0"


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.parametrize(("anonymous", "status"), [(False, 401), (True, 200)])
def test_off_loopback_it_needs_a_login_unless_that_is_turned_off(
    bundle, cache, monkeypatch, caplog, anonymous, status
):
    caplog.set_level("INFO", "gearshift")
    monkeypatch.setattr(server, "_is_loopback", lambda host: False)  # so that no test listens on the network
    options = {"gear": "r16-fp32", "http": (port := free_port()), "anonymous": anonymous}
    with started(bundle, [], None, (), options), closing(HTTPConnection("127.0.0.1", port)) as client:

        def get(**headers):
            client.request("GET", "/latest", headers=headers)
            with client.getresponse() as reply:
                return reply.read() and reply.status

        assert get() == status
        if not anonymous:
            token = (cache / "http.token").read_text().strip()
            assert get(**bearer(token)) == 200 and token not in caplog.text and "http.token" in caplog.text
            assert (cache / "http.token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("command", ["run {bundle} --http=0", "console {site} --http=0"])
def test_an_empty_password_is_a_mistake(bundle, tmp_path, command):
    name, *arguments = command.format(bundle=bundle, site=tmp_path / "site").split()
    with Service(*arguments, command=name, jsonl=None, GEARSHIFT_PASSWORD="") as service:
        assert service.process.wait(20) == 1 and "GEARSHIFT_PASSWORD is empty" in service.log()


def test_a_consoles_site_keeps_its_login_without_the_console(tmp_path):
    with Service("--config", shutil.copytree(SITE, tmp_path / "site") / "site.toml", "--http=0") as service:
        assert service.get("latest")[0] == 401
        assert service.get("latest", **bearer(SITE.with_name("site-token.txt").read_text()))[0] == 200


def test_another_sites_page_cannot_post(bundle):
    with Service(bundle, *FLAGS) as service:
        wait_for(lambda: service.get("health")[0] == 200)
        own = service.url().rstrip("/")
        for headers, status in (
            ({}, 200),
            ({"Origin": own}, 200),
            ({"Origin": "http://localhost:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
        ):
            assert service.get("classify", PHOTO, **headers)[0] == status


def test_wrong_passwords_slow_guessing_and_lock_nobody_out(bundle):
    with Service(bundle, *FLAGS, GEARSHIFT_PASSWORD="pass word") as service:
        assert [service.get(path)[0] for path in ("", "latest", "picture", "api/site")] == [
            200,
            401,
            401,
            401,
        ]
        assert {service.get("latest", **bearer(number))[0] for number in range(20)} == {401}
        started = time.monotonic()
        assert [service.get("latest", **bearer(each))[0] for each in ("21st", "pass word")] == [401, 200]
        assert time.monotonic() - started > 0.9
        with ThreadPoolExecutor(16) as clients:
            replies = clients.map(lambda _: service.get("latest", **bearer("pass word"))[0], range(16))
            assert set(replies) == {200}


def test_a_reload_may_change_only_the_host(bundle, tmp_path):
    port, config = free_port(), tmp_path / "site.toml"

    def reload(host):
        config.write_text(f"http = '{host}:{port}'")
        before = len(service.log())
        service.process.send_signal(signal.SIGHUP)
        return wait_for(lambda: "eloaded" in (said := service.log()[before:]) and said)

    config.write_text(f"http = {port}")
    with Service(bundle, "--config", config, "--gear=r16-fp32") as service:
        wait_for(lambda: service.get("health")[0] == 200)
        assert "Reloaded" in reload("localhost") and json.loads(service.get("health")[1])["ok"]
        assert "Cannot listen" in reload("192.0.2.1") and b"Cannot listen" in service.get("health")[1]

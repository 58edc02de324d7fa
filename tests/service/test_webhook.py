"""Events posted to a real HTTP server."""

from contextlib import closing

import pytest
from helpers import picture, write_image, write_video
from servers import free_port, wait_for
from servers.webhook import receiver

from gearshift.runtime.events.event import Event
from gearshift.service.sinks import contract, webhook
from gearshift.service.sinks.contract import QueuedGuard


def event(frame):
    return Event(
        event="start", id="a", source="a", label="b", score=1, frame=frame, time=0, model="m", version="v"
    )


def test_each_event_is_posted_in_order_and_tried_again(cli, bundle, tmp_path):
    photo = write_image(tmp_path / "a.png", picture("red"))
    with receiver(503) as (port, got):
        done = cli("run", bundle, photo, "--webhook", f"http://me:p@ss@127.0.0.1:{port}/hook/secret?a=1")
    assert (
        done.code == 0 and "answers 503" in done.err and "secret" not in done.err and "p@ss" not in done.err
    )
    assert [(body["event"], body["label"]) for _, _, body in got] == [("start", "red")] * 2 + [("end", "red")]
    assert {(path, headers["Authorization"]) for path, headers, _ in got} == {
        ("/hook/secret?a=1", "Basic bWU6cEBzcw==")
    }
    first, again, other = (headers["Idempotency-Key"] for _, headers, _ in got)
    assert first == again != other
    assert "http://" in cli("run", bundle, photo, "--webhook", "127.0.0.1/hook").err


def test_an_outage_keeps_the_newest_and_a_refusal_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(webhook, "FIRST_WAIT_S", 0.001)
    port = free_port()
    monkeypatch.setattr(webhook, "BACKLOG", 3)
    with closing(QueuedGuard(webhook.Webhook(f"http://127.0.0.1:{port}"), waits=False)) as queue:
        queue.deliver(event(0))
        wait_for(queue.problem)
        for frame in range(1, 50):
            queue.deliver(event(frame))
        with receiver(204, 404, *[500] * webhook.TRIES, port=port) as (_, got):
            wait_for(lambda: got and got[-1][2]["frame"] == 49 and not queue.problem())
        assert [body["frame"] for _, _, body in got] == [0, 47, *[48] * webhook.TRIES, 49]
        assert queue.dropped == 46 + 2


def test_a_slow_receiver_does_not_hold_up_a_stop(monkeypatch, caplog):
    monkeypatch.setattr(webhook.Webhook, "closing_s", 0.1)
    with receiver(delay_s=0.05) as (port, got):
        with closing(QueuedGuard(webhook.Webhook(f"http://127.0.0.1:{port}"), waits=False)) as queue:
            for frame in range(200):
                queue.deliver(event(frame))
        assert len(got) < 100 < queue.dropped and "Dropped" in caplog.text


@pytest.mark.slow
def test_a_video_that_plays_as_a_camera_also_waits_for_its_events(cli, bundle, tmp_path):
    video = write_video(tmp_path / "a.avi", [picture("red")] * 30)
    with receiver(delay_s=2.1) as (port, got):
        assert cli("run", bundle, video, "--realtime", "--webhook", f"http://127.0.0.1:{port}").code == 0
    assert [body["event"] for _, _, body in got] == ["start", "end"]


@pytest.mark.slow
def test_a_run_on_files_waits_for_a_slow_receiver_and_fails_without_one(cli, bundle, tmp_path, monkeypatch):
    photo = write_image(tmp_path / "a.png", picture("red"))
    with receiver(delay_s=2.1) as (port, got):
        assert cli("run", bundle, photo, "--webhook", f"http://127.0.0.1:{port}").code == 0
    assert [body["event"] for _, _, body in got] == ["start", "end"]
    monkeypatch.setattr(contract, "PATIENCE_S", 0.2)
    monkeypatch.setattr(contract, "GOODBYE_S", 0.1)
    done = cli("run", bundle, photo, "--webhook", f"http://127.0.0.1:{free_port()}")
    assert done.code == 1 and "2 items did not reach webhook" in done.err and "red" in done.out

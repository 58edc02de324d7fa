"""The console through its API."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import msgspec
import pytest
from helpers import film, picture, png, write_image, write_video
from servers import GEARSHIFT, Service, broker, free_port, mjpeg_camera, wait_for
from servers.console import Console, Refused
from servers.frigate import Frigate

from gearshift.console.example_store import ExampleStore
from gearshift.devices.vision.examples import encoded, save_example
from gearshift.service.local_time import DAY_S
from gearshift.service.spot_check import Said, SpotCheck, read_spot_check

RELEASED = Path(__file__).parent.parent / "released/b6dd9b3"
HOSTILE = "../<b>\"a'] = \\ é"


def new_site(folder, bundle):
    shutil.copytree(bundle, folder / "site/start.bundle")
    return folder / "site"


@pytest.fixture(scope="module")
def running(bundle, tmp_path_factory):
    """With a camera and a model, both named "door". Leave those as they are."""
    folder = tmp_path_factory.mktemp("console")
    with (
        mjpeg_camera(film(folder / "view.jpg", picture("red")), "s3cret") as camera,
        Console(new_site(folder, bundle), GEARSHIFT_CACHE=str(folder / "cache")) as console,
    ):
        console.site, console.camera = folder / "site", camera
        console.post("cameras/add", name="door", source=camera.url)
        wait_for(lambda: console.labels("door"))
        yield console


def test_nothing_shows_or_changes_without_the_login_or_from_another_site(running):
    body, origin = {"name": "intruder"}, {"Origin": "http://localhost:1"}
    for path in ("api/site", "latest", "picture", "recent", "metrics"):
        with pytest.raises(Refused, match="401"):
            running.send(path, headers={})
    with pytest.raises(Refused, match="401"):
        running.send("api/models/add", body, {"Authorization": "Bearer wrong"})
    with pytest.raises(Refused, match="401"):
        running.send("login", b"wrong", {})
    cookie = running.send("login", running.token.encode(), {}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and running.token not in cookie
    own = {"Cookie": cookie.partition(";")[0]}
    for headers in (own, own | origin | {"X-Gearshift": "1"}, own | {"Host": "elsewhere.example"}):
        with pytest.raises(Refused, match="403"):
            running.send("api/models/add", body, headers)
    site = running.send("api/site", headers=own).read().decode()
    assert "intruder" not in site and "127.0.0.1" in site
    assert "s3cret" not in site + json.dumps(running.latest()) + running.log()
    assert "frame-ancestors 'none'" in running.send("", headers={}).headers["Content-Security-Policy"]
    assert running.token not in running.log() + (running.site / "console.json").read_text()
    assert (running.site / "site.toml").stat().st_mode & 0o077 == 0


def test_a_camera_that_cannot_be_added_says_why(running, tmp_path):
    outside = write_video(tmp_path / "a.avi", [picture("red")] * 3)
    (running.site / "link.avi").symlink_to(outside)
    before = (running.site / "site.toml").read_text()
    for source, reason in {
        running.camera.url.replace("s3cret", "other"): "password",
        f"http://127.0.0.1:{free_port()}/": "refuse",
        "/dev/video99": "There is no /dev/video99",
        "videotestsrc ! filesink location=x": "Pipelines and other files",
        "http://127.0.0.1/${HOME}": "takes no",
        **dict.fromkeys([str(outside), "link.avi", "site.toml", "file:///etc/passwd"], "other files"),
    }.items():
        with pytest.raises(Refused, match=f"400 .*{reason}"):
            running.post("cameras/add", name="new", source=source)
    assert (running.site / "site.toml").read_text() == before


def test_edits_take_effect_keep_hand_edits_and_leave_a_broken_file_alone(running):
    file = running.site / "site.toml"
    running.post("models/add", name=HOSTILE)
    running.post("regions/put", camera="door", name=HOSTILE, box=[0, 0, 0.5, 1], model=HOSTILE)
    file.write_text(file.read_text().replace(".regions]\n", ".regions]\nmine = [40, 0, 40, 60]  # by hand\n"))
    running.post("regions/put", camera="door", name="left", was=HOSTILE)
    wait_for(lambda: running.labels("door").keys() == {"left", "mine"})
    assert {each["model"] for each in running.latest()["door"]["results"]} == {HOSTILE, "door"}
    good = file.read_text()
    assert "# by hand" in good
    for region, reason in (
        ({"name": "mine"}, "already"),
        ({"name": "${HOME}"}, "cannot hold"),
        ({"box": [0.5, 0, 0.6, 1]}, "inside"),
    ):
        with pytest.raises(Refused, match=reason):
            running.post("regions/put", **{"camera": "door", "name": "new", "box": [0, 0, 1, 1]} | region)
    with pytest.raises(Refused, match="uses that model"):
        running.post("models/remove", name=HOSTILE)

    file.write_text(good + "half a line")
    with pytest.raises(Refused, match="not valid TOML"):
        running.post("regions/remove", camera="door", name="mine")
    assert file.read_text() == good + "half a line" and "TOML" in running.ask("api/site")["problem"]
    assert running.labels("door")
    file.write_text(good)
    for name in ("left", "mine"):
        running.post("regions/remove", camera="door", name=name)
    running.post("models/remove", name=HOSTILE)
    wait_for(lambda: None in running.labels("door") and not running.ask("api/site")["problem"])


def test_a_camera_whose_own_model_is_removed_takes_its_regions(running):
    running.post("cameras/add", name="yard", source=running.camera.url, model="spare")
    running.post("models/add", name="bins")
    running.post("regions/put", camera="yard", name="bin", box=[0, 0, 1, 1], model="bins")
    assert running.post("models/remove", name="spare")["cameras"][-1]["model"] == "bins"
    running.post("cameras/remove", name="yard")
    running.post("models/remove", name="bins")


def test_a_rename_never_mixes_two_cameras_histories(running, bundle):
    with (running.site / "site.toml").open("a") as file:
        file.write(f"\n[models.colours]\nbundle = '{bundle}'\n")
    running.post("cameras/add", name="old", source=running.camera.url, model="colours")
    wait_for(lambda: any(each["camera"] == "old" for each in running.ask("history", by="day")))
    running.post("cameras/remove", name="old")
    with pytest.raises(Refused, match="has a history"):
        running.post("cameras/change", was="door", name="old")
    running.post("models/remove", name="colours")


def test_a_picture_that_was_copied_in_by_hand_gets_no_second_class(running):
    running.post("models/add", name="copied")
    mine = write_image(running.site / "models/copied/examples/open/mine.png", picture("red"))
    with pytest.raises(Refused, match=r"409.*mine\.png"):
        running.upload(mine.read_bytes(), model="copied", label="shut")
    running.post("models/remove", name="copied")


def test_spot_checks_are_asked_from_all_of_the_last_seven_days(running):
    running.post("models/add", name="checked")
    now = time.time()
    for number in range(100):
        when = now - DAY_S * (number // 10)
        check = SpotCheck(1, when, "door", None, Said("v", "red", False), lot=number)
        jpeg = encoded(picture("red"), msgspec.json.encode(check))
        save_example(running.site / "models/checked/spot_checks", jpeg, when, "door", "spot")
    asked = running.post("check/ask", model="checked", of_the_shadow=False)
    times = [read_spot_check(running.site / "models/checked/examples" / file).time for file in asked]
    days = {round((now - each) / DAY_S) for each in times}
    assert len(asked) == 10 and len(days) > 1 and days <= {*range(1, 8)}
    running.post("models/remove", name="checked")


def test_the_service_comes_back_after_a_spell_without_cameras(running):
    text = (file := running.site / "site.toml").read_text()
    file.write_text("")
    wait_for(lambda: not running.latest())
    file.write_text(text)
    wait_for(lambda: running.labels("door"))


def test_a_discarded_picture_is_not_picked_again(running):
    picked = running.post("collect", model="door")
    assert picked and running.post("label", model="door", labels=dict.fromkeys(picked, False))
    assert running.post("collect", model="door") == []


def test_pictures_and_labels_stay_inside_the_site(running):
    running.post("models/add", name="..")
    file = running.upload(png(picture("red")), model="..", name="../../IMG_20240131_120000.png")
    assert file.startswith("_unlabelled/20240131T120000")
    [moved] = running.post("label", model="..", labels={file: HOSTILE}).values()
    assert running.ask("api/examples", model="..") == [{"label": HOSTILE, "files": [moved]}]
    assert len(list(running.site.glob("models/%2E%2E/examples/*/*.jpg"))) == 1
    with pytest.raises(Refused, match="moved or deleted meanwhile"):  # as from a page that is out of date
        running.post("label", model="..", labels={file: "other"})
    with pytest.raises(Refused, match="400 There is no model"):
        running.post("collect", model="gone")
    write_image(running.site / "private.png", picture("red"))
    for file in ("../../../private.png", str(running.site / "private.png")):
        with pytest.raises(Refused, match="400"):
            running.ask("api/example", model="..", file=file)
    for label in ("_unlabelled", "", "x" * 81):
        with pytest.raises(Refused, match="400"):
            running.post("label", model="..", labels={moved: label})
    with pytest.raises(Refused, match=r"400 Cannot read notes\.txt: it is not an image"):
        running.upload(
            b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EOF\n", model="..", name="notes.txt"
        )
    with pytest.raises(Refused, match=r"413 .*30 MB"):
        running.upload(bytes(31 << 20), model="..")


@pytest.mark.slow
def test_versions_are_compared_used_and_survive_a_kill(bundle, tmp_path):
    site, view = new_site(tmp_path, bundle), tmp_path / "view.jpg"
    with mjpeg_camera(film(view, picture("blue"))) as camera:
        with Console(site) as console:
            console.post("cameras/add", name="door", source=camera.url)
            for label, colour in {"open": "blue", "shut": "red"}.items():
                for seed in range(12):
                    console.upload(png(picture(colour, seed)), model="door", label=label)
            first = console.teach("door")
            assert first["earlier"] is None and console.labels("door") == {None: "blue"}
            console.post("use", model="door", version=1)
            wait_for(lambda: console.labels("door") == {None: "open"})

            film(view, picture("green"))
            event = wait_for(
                lambda: next((e for e in console.ask("recent")["events"] if e["label"] == "unknown"), None)
            )
            files = [
                console.post("wrong", **what)["file"] for what in ({"event": event["id"]}, {"camera": "door"})
            ]
            assert [console.ask("api/guesses", model="door")[file]["unknown"] for file in files] == [True] * 2
            shut = next(
                group for group in console.ask("api/examples", model="door") if group["label"] == "shut"
            )
            console.post(
                "label",
                model="door",
                labels=dict.fromkeys(files, "a/b") | dict.fromkeys(shut["files"], "closed"),
            )
            for seed in range(1, 5):
                console.upload(png(picture("green", seed)), model="door", label="a/b")
            second = console.teach("door")
            assert (second["compared_with"], second["report"]["mistakes"]) == (1, 0)
            assert second["earlier"]["held_back"] == second["report"]["held_back"]
            assert [each["label"] for each in second["mistakes"]] == ["a/b"] * 6  # and none for the new name
            console.post("use", model="door", version=2)
            wait_for(lambda: console.labels("door") == {None: "a/b"})
            examples = console.ask("api/examples", model="door")
            console.post("teach", model="door")
            with pytest.raises(Refused, match="learning from that picture"):
                console.post("label", model="door", labels={examples[0]["files"][0]: "other"})

        with Console(site, console.token) as again:
            wait_for(lambda: again.labels("door") == {None: "a/b"})
            assert (
                again.ask("api/examples", model="door") == examples and console.token not in again.printed()
            )
            with Service(site, "--http=0", jsonl=None, command="console") as second:
                assert second.process.wait() == 1 and "Another console" in second.log()
            again.post("use", model="door", version=0)
            wait_for(lambda: again.labels("door") == {None: "green"})
            again.post("use", model="door", version=2)
            assert again.stop() == 0
        with Service("--config", site / "site.toml") as service:
            assert wait_for(service.lines)[0]["label"] == "a/b"


@pytest.mark.slow
def test_a_discarded_picture_can_be_had_back_for_thirty_days(bundle, tmp_path, monkeypatch):
    site = new_site(tmp_path, bundle)
    with Console(site) as console:
        console.post("models/add", name="m")
        files = [console.upload(png(picture("red", seed)), model="m", label="a") for seed in range(3)]
        kept, deleted, expiring = console.post(
            "label", model="m", labels=dict.fromkeys(files, False)
        ).values()
    with Console(site, console.token) as console:
        assert {*console.ask("api/discarded", model="m")} == {kept, deleted, expiring}
        [back] = console.post("label", model="m", labels={kept: "a"}).values()
        with pytest.raises(Refused, match="Only discarded"):
            console.post("delete", model="m", files=[back])
        console.post("delete", model="m", files=[deleted])
        assert console.ask("api/examples", model="m") == [{"label": "a", "files": [back]}]
    shelf, now = ExampleStore(site / "models/m/examples"), time.time()
    for days, left in ((29, [expiring]), (31, [])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 24 * 3600)
        shelf.delete_old_discards()
        assert shelf.discarded() == left


def test_a_model_keeps_its_examples_under_a_new_name_and_the_old_name_starts_empty(running):
    def examples(model):
        return running.ask("api/examples", model=model)

    running.post("models/add", name="gate")
    running.post("regions/put", camera="door", name="left", box=[0, 0, 0.5, 1], model="gate")
    running.upload(png(picture("red")), model="gate", label="open")
    before, file = examples("gate"), running.site / "site.toml"
    site = running.post("models/rename", name="front gate", was="gate")
    assert site["cameras"][0]["regions"][0]["model"] == "front gate" and examples("front gate") == before
    running.post("regions/remove", camera="door", name="left")
    file.write_text(file.read_text().replace('[models."front gate"]', "[models.by_hand]"))
    running.post("models/add", name="gate")
    assert (examples("by_hand"), examples("gate")) == (before, [])
    for name in ("by_hand", "gate"):
        running.post("models/remove", name=name)
    running.post("models/add", name="gate")
    assert examples("gate") == [] and len([*running.site.glob("removed/*/examples/open/*.jpg")]) == 1


@pytest.mark.slow
def test_a_released_site_finds_the_examples_of_a_model_that_was_renamed_by_hand(tmp_path):
    site = shutil.copytree(RELEASED / "site", tmp_path / "site")
    text = (site / "site.toml").read_text()
    (site / "site.toml").write_text(
        text.replace("[models.door]", "[models.gate]").replace('l = "door"', 'l = "gate"')
    )
    with Console(site, (RELEASED / "site-token.txt").read_text()) as console:
        assert len(console.ask("api/examples", model="gate")) == 4 and console.ask(
            "api/discarded", model="gate"
        )
        with pytest.raises(Refused, match="in use"):
            console.post("versions/delete", model="gate", version=2)
        [model] = console.post("versions/delete", model="gate", version=1)["models"]
        assert (model["version"], model["versions"]) == (2, [2]) and wait_for(lambda: console.labels("door"))


@pytest.mark.parametrize("to", ["shut", "other", "OPEN"])
def test_a_kill_cannot_leave_a_class_half_renamed(tmp_path, monkeypatch, to):
    shelf, rename, moments = ExampleStore(tmp_path), Path.rename, []
    for seed, label in enumerate(["open"] * 3 + ["other"]):
        shelf.add(picture("red", seed), 0, "", "typical", label)

    def sizes():
        return {group["label"]: len(group["files"]) for group in shelf.listing()}

    monkeypatch.setattr(Path, "rename", lambda *paths: (rename(*paths), moments.append(sizes()))[0])
    moved = shelf.relabel(dict.fromkeys(shelf.listing()[0]["files"], to))
    assert moments and all(
        each == ({"other": 4} if to == "other" else {to: 3, "other": 1}) for each in moments
    )
    assert all(file.count("/") == 1 and shelf.path(file) for file in moved.values())


@pytest.mark.slow
def test_labels_that_differ_only_in_case_are_one_class_and_any_80_characters_are_a_name(running):
    running.post("models/add", name=(model := "門" * 80))
    for seed, label in enumerate(["open", "Open", "開" * 80, "𠮷" * 80]):
        running.upload(png(picture("red", seed)), model=model, label=label)
    listed = {group["label"]: len(group["files"]) for group in running.ask("api/examples", model=model)}
    assert listed == running.teach(model)["report"]["examples"] == {"open": 2, "開" * 80: 1, "𠮷" * 80: 1}
    with pytest.raises(Refused, match="1 to 80"):
        running.post("models/add", name="門" * 81)


def test_it_starts_on_a_full_disk_and_can_delete_things_there(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine cannot mount a small disk")
    (disk := tmp_path / "disk").mkdir()
    fill = (
        f"mount -t tmpfs -o size=4m small {disk} && cp -r {RELEASED}/site {disk} && cat /dev/zero >{disk}/big"
    )
    (program := tmp_path / "gearshift").write_text(
        f'#!/bin/sh\nexec unshare -rm sh -c \'{fill}; exec "$@"\' - {GEARSHIFT} "$@"'
    )
    program.chmod(0o755)
    token = (RELEASED / "site-token.txt").read_text()
    with Console(
        disk / "site", token, program, GEARSHIFT_CACHE=str(disk / "cache"), TMPDIR=str(disk)
    ) as console:
        assert wait_for(lambda: console.labels("door")) == {"left": "ajar"}
        console.post("delete", model="door", files=console.ask("api/discarded", model="door"))
        assert console.post("versions/delete", model="door", version=1)["models"][0]["versions"] == [2]


def test_a_newer_site_is_refused(tmp_path):
    (tmp_path / "console.json").write_text('{"format": 2}')
    with Service(tmp_path, jsonl=None, command="console") as console:
        assert console.process.wait() == 1 and "newer site format 2" in console.log()


def test_pytorch_is_not_blamed_where_it_is_installed(tmp_path):
    (config := tmp_path / "site.toml").write_text("[cameras")  # so no starting bundle is made
    with Console(tmp_path) as console:
        wait_for(lambda: console.ask("api/site")["problem"] and "site.toml" in console.log())
        config.write_text("")
        advice = wait_for(lambda: console.ask("api/site")["starter"])["advice"]
    assert "needs a starting bundle" in advice and "no PyTorch" not in advice


@pytest.mark.slow
def test_a_starting_bundle_that_cannot_be_downloaded_is_explained(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    with Console(tmp_path / "site", **offline) as console:
        assert console.ask("api/site")["starter"]["advice"] is None  # while it is being made
        advice = wait_for(lambda: console.ask("api/site")["starter"]["advice"], 200)
    assert "Making it failed. transformers cannot load facebook/dinov2-small" in advice


def test_frigates_crops_can_be_labelled_with_no_camera_of_our_own(bundle, tmp_path):
    with broker(tmp_path) as mosquitto, Frigate(mosquitto.port) as frigate:
        ((site := new_site(tmp_path, bundle)) / "site.toml").write_text(
            f"mqtt = '127.0.0.1:{mosquitto.port}'\nfrigate = '{frigate.url}'\n"
            "[models.birds]\nbundle = 'start.bundle'"
        )
        with Console(site) as console:
            for colour in ("red", "blue"):
                frigate.see(colour, picture(colour))
                wait_for(lambda c=colour: frigate.tell(c) or console.labels("feeder") == {None: c})
            assert len(console.post("collect", model="birds")) == 2
            assert not console.ask("recent")["events"]  # as it is not taught
            assert console.post("wrong", camera="feeder")["model"] == "birds"
            assert (
                json.load(console.send("classify", png(picture("green"))))["results"][0]["label"] == "green"
            )

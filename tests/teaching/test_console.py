"""The console through its API."""

import json
import shutil

import cv2
import pytest
from helpers import film, picture, write_image, write_video
from servers import Service, broker, free_port, mjpeg_camera, wait_for
from servers.console import Console, Refused
from servers.frigate import Frigate

from gearshift.core.errors import GearshiftError
from gearshift.teaching.console.site_file import SiteFile

HOSTILE = "../<b>\"a'] = \\ é"


def png(colour, seed=0):
    return cv2.imencode(".png", picture(colour, seed))[1].tobytes()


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
    file = running.upload(png("red"), model="..", name="../../IMG_20240131_120000.png")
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
                    console.upload(png(colour, seed), model="door", label=label)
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
                console.upload(png("green", seed), model="door", label="a/b")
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


def test_a_password_also_guards_a_run_and_guessing_is_cut_short(bundle, tmp_path):
    with (
        mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera,
        Service(bundle, camera.url, "--http=0", "--fps=1", GEARSHIFT_PASSWORD="pass word") as service,
    ):
        assert [service.get(path)[0] for path in ("", "latest", "picture", "api/site")] == [
            200,
            401,
            401,
            401,
        ]
        assert service.get("latest", Authorization="Bearer pass word")[0] == 200
        assert service.get("api/site", Authorization="Bearer pass word")[0] == 404
        guesses = [service.get("latest", Authorization=f"Bearer {number}")[0] for number in range(22)]
        assert guesses == [401] * 20 + [429] * 2


def test_a_newer_site_is_refused(tmp_path):
    (tmp_path / "console.json").write_text('{"format": 2}')
    with Service(tmp_path, jsonl=None, command="console") as console:
        assert console.process.wait() == 1 and "newer site format 2" in console.log()


@pytest.mark.parametrize(
    "cameras",
    [
        "[cameras.a]  # the gate\nsource = '0'\nregions.one = [0, 0, 9, 9]  # kept\n\n"
        "[cameras.b]\nsource = '1'\n",
        "[cameras.a]  # the gate\nsource = '0'\nregions = { one = [0, 0, 9, 9] }  # kept\n",
        "[cameras.a]  # the gate\nsource = '0'\nregions = 'r.csv'\n# kept\n",
        "regions = 'r.csv'  # kept\ncameras = { a = { source = '0' } }  # the gate\n",
        "cameras.a.source = '0'  # the gate\ncameras.a.regions.one = [0, 0, 9, 9]  # kept\n",
        "[cameras.a]\nsource = '0'  # the gate\n[cameras.b]\nsource = '1'\n"
        "[cameras.a.regions]  # kept\none = [0, 0, 9, 9]",
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_file_keeps_its_meaning_and_comments_however_it_was_written(tmp_path, cameras, mark, newline):
    (tmp_path / "r.csv").write_text("name,x,y,w,h\none,0,0,9,9\n")
    text = f"{mark}models.only.bundle = 'b'\n{cameras}".replace("\n", newline)
    (path := tmp_path / "site.toml").write_bytes(text.encode())
    file = SiteFile(tmp_path)
    file.add_model(HOSTILE, "start.bundle")
    file.put_region("a", HOSTILE, None, [0.5, 0, 0.5, 1], HOSTILE)
    file.put_region("a", "one", "one", [0, 0, 0.25, 0.25], None)
    file.add_camera("new", "rtsp://u:p@h/", False, "only", "start.bundle")
    file.put_region("new", "two", None, [0, 0, 1, 1], None)
    file.use_bundle("only", "c")
    view, after = file.view("a"), path.read_bytes().decode()
    assert {name: (view.model_of(name), *each.box) for name, each in view.regions.items()} == {
        "one": ("only", 0, 0, 0.25, 0.25),
        HOSTILE: (HOSTILE, 0.5, 0, 0.5, 1),
    }
    assert "two" in file.view("new").regions and file.config().models["only"].bundle == str(tmp_path / "c")
    assert "# the gate" in after and "# kept" in after and after.startswith(mark)
    assert after.count(newline) == after.count("\n")
    file.put_region("a", "first one", "one", None, None)
    assert list(file.view("a").regions) == ["first one", HOSTILE]
    for name in ("first one", HOSTILE):
        file.remove_region("a", name)
    assert not file.view("a").regions
    for name in file.config().cameras:
        file.remove_camera(name)
    for name in file.config().models:
        file.remove_model(name)
    assert not file.config().cameras and not file.config().models


def test_comments_stay_beside_what_they_describe(tmp_path):
    head = "[models.m]\nbundle = 'b'\n[models.n]\nbundle = 'b'\n[cameras.a]\nsource = '0'\nmodel = 'm'\n"
    tail = "\n# about b\n[cameras.b]\nsource = '1'\n"
    regions = "[cameras.a.regions]\n# left\none = [0, 0, 9, 9]  # by the gate\ntwo = [9, 0, 9, 9]\n"
    (path := tmp_path / "site.toml").write_text(head + regions + tail)
    file = SiteFile(tmp_path)
    file.put_region("a", "gate", "one", [0, 0, 1, 1], None)
    file.put_region("a", "new", None, [0, 0, 1, 1], None)
    changed = regions.replace("one = [0, 0, 9, 9]", "gate = [0, 0, 1, 1]") + "new = [0, 0, 1, 1]\n"
    assert path.read_text() == head + changed + tail
    file.pick_model("a", "n")
    assert file.view("a").crops_by_model() == {"m": 3} and file.view("a").model == "n"
    file.remove_camera("a")
    assert path.read_text().endswith(tail)


def test_a_file_that_is_saved_during_an_edit_is_not_overwritten(tmp_path, monkeypatch):
    file = SiteFile(tmp_path)
    monkeypatch.setattr(file, "_add_model", lambda *_: file.path.write_text("fps = 7"))
    with pytest.raises(GearshiftError, match="edited just now"):
        file.add_model("a", "b")
    assert file.path.read_text() == "fps = 7"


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
            event = console.ask("recent")["events"][0]
            assert event["model"] == console.post("wrong", event=event["id"])["model"] == "birds"
            assert console.post("wrong", camera="feeder")["model"] == "birds"
            assert json.load(console.send("classify", png("green")))["results"][0]["label"] == "green"

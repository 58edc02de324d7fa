"""The console's edits to a site.toml that people also edit by hand."""

import pytest
from helpers import picture

from gearshift.console import cameras as camera_editing
from gearshift.console.bodies import ChangedCamera, NewCamera, Region
from gearshift.console.cameras import CameraEditor
from gearshift.console.regions import RegionEditor
from gearshift.console.site_file import SiteFile
from gearshift.core.errors import GearshiftError

HOSTILE = "../<b>\"a'] = \\ é"


@pytest.fixture(autouse=True)
def every_camera_answers(monkeypatch):
    monkeypatch.setattr(camera_editing, "_first_picture", lambda *_: picture("red"))


def put_region(file, camera, name, was, box, model):
    RegionEditor(file).put(Region(name, camera, box, model, was))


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
    put_region(file, "a", HOSTILE, None, [0.5, 0, 0.5, 1], HOSTILE)
    put_region(file, "a", "one", "one", [0, 0, 0.25, 0.25], None)
    CameraEditor(file).add(NewCamera("new", "rtsp://u:p@h/", "only"), "start.bundle")
    put_region(file, "new", "two", None, [0, 0, 1, 1], None)
    file.use_bundle("only", "c")
    view, after = file.camera_config("a"), path.read_bytes().decode()
    assert {name: (view.model_of(name), *each.box) for name, each in view.regions.items()} == {
        "one": ("only", 0, 0, 0.25, 0.25),
        HOSTILE: (HOSTILE, 0.5, 0, 0.5, 1),
    }
    assert "two" in file.camera_config("new").regions and file.config().models["only"].bundle == str(
        tmp_path / "c"
    )
    assert "# the gate" in after and "# kept" in after and after.startswith(mark)
    assert after.count(newline) == after.count("\n")
    put_region(file, "a", "first one", "one", None, None)
    assert list(file.camera_config("a").regions) == ["first one", HOSTILE]
    CameraEditor(file).change(ChangedCamera("first camera", "a"))
    assert list(file.camera_config("first camera").regions) == ["first one", HOSTILE]
    for name in ("first one", HOSTILE):
        RegionEditor(file).replace("first camera", [name], [])
    assert not file.camera_config("first camera").regions
    for name in file.config().cameras:
        CameraEditor(file).remove(name)
    for name in file.config().models:
        file.remove_model(name)
    assert not file.config().cameras and not file.config().models


def test_comments_stay_beside_what_they_describe(tmp_path):
    head = "[models.m]\nbundle = 'b'\n[models.n]\nbundle = 'b'\n[cameras.a]\nsource = '0'\nmodel = 'm'\n"
    tail = "\n# about b\n[cameras.b]\nsource = '1'\n"
    regions = "[cameras.a.regions]\n# left\none = [0, 0, 9, 9]  # by the gate\ntwo = [9, 0, 9, 9]\n"
    (path := tmp_path / "site.toml").write_text(head + regions + tail)
    file = SiteFile(tmp_path)
    put_region(file, "a", "gate", "one", [0, 0, 1, 1], None)
    put_region(file, "a", "new", None, [0, 0, 1, 1], None)
    changed = regions.replace("one = [0, 0, 9, 9]", "gate = [0, 0, 1, 1]") + "new = [0, 0, 1, 1]\n"
    assert path.read_text() == head + changed + tail
    CameraEditor(file).pick_model("a", "n")
    assert file.camera_config("a").crops_by_model() == {"m": 3} and file.camera_config("a").model == "n"
    CameraEditor(file).remove("a")
    assert path.read_text().endswith(tail)


def test_a_file_that_is_saved_during_an_edit_is_not_overwritten(tmp_path, monkeypatch):
    file = SiteFile(tmp_path)
    monkeypatch.setattr(file, "put_model", lambda *_: file.path.write_text("fps = 7"))
    with pytest.raises(GearshiftError, match="edited just now"):
        file.add_model("a", "b")
    assert file.path.read_text() == "fps = 7"

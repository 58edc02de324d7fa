"""A site from before depth gears takes the newer starter."""

import shutil

import pytest
import torch
from helpers import film, picture, write_photos
from playwright.sync_api import expect
from servers import mjpeg_camera, wait_for
from servers.console import PHONE, Console, browser, look


@pytest.fixture
def small_dinov2(tmp_path, monkeypatch):
    """transformers takes a folder before the hub's model of that name, whose export takes minutes."""
    import transformers

    torch.manual_seed(0)
    # As in the real one, the blocks hold nearly all the weights. Otherwise it gets no INT8 gears.
    shape = {
        "hidden_size": 48,
        "mlp_ratio": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "image_size": 84,
    }
    folder = tmp_path / "facebook/dinov2-small"
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 84}, crop_size=84).save_pretrained(folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_one_click_brings_depth_gears_and_keeps_examples_and_versions(small_dinov2, bundle, tmp_path):
    site = tmp_path / "site"
    shutil.copytree(bundle, site / "start.bundle")
    write_photos(site / "models/door/examples")
    with mjpeg_camera(film(tmp_path / "view.jpg", picture("red"))) as camera, Console(site) as console:
        console.post("cameras/add", name="door", source=camera.url)
        console.teach("door")
        console.post("use", model="door", version=1)
        with browser(f"{console.url()}#token={console.token}", PHONE) as page:
            page.get_by_role("link", name="Teach").click()
            page.get_by_role("button", name="Get the new starter").click()
            expect(page.get_by_text("Making it.")).to_be_visible()
            wait_for(lambda: not console.ask("api/site")["faster_starter"], 900)
            second = console.teach("door")
            expect(page.get_by_text(second["report"]["why"])).to_be_visible()
            expect(page.locator(".plot .dot")).to_have_count(12)
            look(page, "gears")
        assert second["report"]["gear"].startswith("d0.") and sum(second["report"]["examples"].values()) == 36
        for version, gear in ((2, second["report"]["gear"]), (1, "r")):
            console.post("use", model="door", version=version)
            wait_for(lambda gear=gear: console.latest()["door"]["results"][0]["gear"].startswith(gear))
            assert console.labels("door") == {None: "red"}

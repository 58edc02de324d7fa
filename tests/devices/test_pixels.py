import cv2
import numpy as np
import pytest
import timm.data
from helpers import picture, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data as samples

from gearshift.bundle.framing import Framing
from gearshift.devices.vision import find_images, read_image, resize
from gearshift.runtime import GearshiftError

MODES = {"crop": "center", "squash": "squash", "pad": "border"}


def as_timm_frames_it(image, size, framing):
    transform = timm.data.create_transform(
        (3, *size),
        interpolation=framing.interpolation,
        crop_pct=framing.crop,
        crop_mode=MODES[framing.fit],
        mean=(0, 0, 0),
        std=(1, 1, 1),
    )
    return transform(Image.fromarray(image)).permute(1, 2, 0).numpy() * 255


def error(image, size, framing):
    return np.sqrt(np.mean((resize(image, size, framing) - as_timm_frames_it(image, size, framing)) ** 2))


@pytest.mark.parametrize("fit", MODES)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("source", [(90, 133), (201, 150), (256, 341), (480, 640), (720, 1280), (1920, 1080)])
def test_a_photo_is_framed_as_the_model_was_trained(fit, interpolation, source):
    photo = cv2.resize(samples.coffee(), source[::-1], interpolation=cv2.INTER_AREA)
    # One pixel of misalignment gives an error of about 14.
    assert error(photo, (224, 224), Framing(fit, 0.95, interpolation)) < (0.6 if max(source) < 224 else 2.5)


def test_a_non_square_input():
    assert error(samples.coffee(), (128, 416), Framing("crop", 0.9, "bicubic")) < 2.5


@pytest.mark.parametrize("source", [(480, 640), (720, 1280), (1080, 1920), (2160, 3840)])
@pytest.mark.parametrize("period", [2, 3])
def test_fine_stripes_fade_instead_of_aliasing(source, period):
    stripes = np.zeros((*source, 3), np.uint8)
    stripes[:, ::period] = 255
    framing = Framing("crop", 0.95, "bicubic")
    assert (
        resize(stripes, (224, 224), framing).std()
        < as_timm_frames_it(stripes, (224, 224), framing).std() + 13
    )


@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.tuples(st.integers(1, 96), st.integers(1, 96)),
    st.sampled_from(list(MODES)),
    st.sampled_from([0.875, 1.0]),
)
def test_any_flat_picture_stays_flat(source, size, fit, crop):
    colour = (10, 120, 250)
    out = resize(np.full((*source, 3), colour, np.uint8), size, Framing(fit, crop, "bicubic", colour))
    assert out.shape == (*size, 3)
    assert np.abs(out - np.array(colour)).max() <= 1


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", ".tif"), ("RGBA", ".png"), ("P", ".gif")])
def test_colour_modes_give_the_plain_picture(tmp_path, mode, suffix):
    plain = picture("red")
    Image.fromarray(plain[..., ::-1]).convert(mode, palette=Image.Palette.ADAPTIVE).save(
        tmp_path / f"a{suffix}"
    )
    assert np.abs(read_image(tmp_path / f"a{suffix}") - plain.astype(int)).mean() < 4


@pytest.mark.parametrize("grey", [np.uint16(100 * 257), np.int32(100), np.float32(100 / 255)])
def test_deep_grey_is_scaled(tmp_path, grey):
    Image.fromarray(np.full((4, 4), grey)).save(tmp_path / "a.tif")
    assert (read_image(tmp_path / "a.tif") == 100).all()


def test_a_rotated_photo_is_turned_upright(tmp_path):
    upright = picture("blue")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)[..., ::-1]).save(tmp_path / "a.png", exif=exif)
    assert (read_image(tmp_path / "a.png") == upright).all()


def test_a_huge_image_is_refused_before_decoding(tmp_path):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "huge.png")
    with pytest.raises(GearshiftError, match="megapixels"):
        read_image(tmp_path / "huge.png")


def test_clutter_and_link_loops_are_passed_over(tmp_path):
    for name in ("b.JPG", "a/c.png", "._b.jpg", ".trash/d.png"):
        write_image(tmp_path / name, picture("red"))
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a/c.png", tmp_path / "b.JPG"]


def test_real_files_read_as_opencv_reads_them(data):
    for path in find_images(data / "awkward_images"):
        ours, theirs = read_image(path), cv2.imread(str(path)).astype(int)
        with Image.open(path) as image:
            if image.has_transparency_data:  # OpenCV drops it, where a viewer shows white
                theirs[np.asarray(image.convert("RGBA"))[..., 3] == 0] = 255
        if path.name == "hopper_orientation_6.webp":  # and it leaves a WebP on its side
            theirs = cv2.imread(str(path.with_name("hopper.webp"))).astype(int)
        deep = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH)
        if deep.dtype == np.uint16 and deep.max() < 4096:  # and it shows 12 bits nearly black
            theirs = deep[..., None] / 16
        assert np.median(np.abs(ours - theirs)) <= 4, path

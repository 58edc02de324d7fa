import cv2
import numpy as np
import pytest
from helpers import picture, write_image

from gearshift.calibration import explain
from gearshift.runtime import GearshiftError


@pytest.mark.parametrize(("row", "column"), [(1, 1), (4, 5)])
def test_the_heat_lies_on_what_decided(cli, calibrated, tmp_path, row, column):
    scene, thing = (
        np.full((320, 320, 3), 124, np.uint8),
        np.s_[40 * row : 40 * row + 80, 40 * column : 40 * column + 80],
    )
    scene[thing] = picture("blue", size=(80, 80))
    image = write_image(tmp_path / "a.png", scene)
    found = explain(calibrated, image, tmp_path / "heat.png", gear="r64-int8")
    hottest = np.unravel_index(np.argmax(found["heat"]), (8, 8))
    assert found["label"] == "blue" and hottest[0] - row in (0, 1) and hottest[1] - column in (0, 1)
    painted = cv2.absdiff(cv2.imread(str(tmp_path / "heat.png")), scene)
    assert painted[thing].mean() > 4 * painted[24:-24, 24:-24].mean()
    assert cli("explain", calibrated, image, "--out", tmp_path / "heat.png").out.startswith("blue ")


def test_the_image_is_never_overwritten(bundle, tmp_path):
    image = write_image(tmp_path / "a.png", picture("red"))
    with pytest.raises(GearshiftError, match="other than the image"):
        explain(bundle, image, image)


def test_what_an_imported_model_does_not_see_of_a_whole_picture_is_dark(cli, bundle, tmp_path):
    image = write_image(tmp_path / "wide.png", np.full((180, 320, 3), 200, np.uint8))
    assert (
        "only the middle 49% of the width" in cli("explain", bundle, image, "--out", tmp_path / "a.png").err
    )
    drawn = cv2.imread(str(tmp_path / "a.png"))
    assert drawn[:, :78].max() < 70 < drawn[20:160, 90:230].mean()
    assert explain(bundle, image, tmp_path / "a.png", as_region=True)["seen"] is None

import unicodedata

import pytest
from helpers import picture, write_image

from gearshift.calibration.dataset import Dataset
from gearshift.runtime import GearshiftError


def folder_of(root, *classes):
    for name in classes:
        write_image(root / name / "a.png", picture("red"))
    return Dataset.scan(root)


def test_classes_match_by_name_not_position(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Crème_brûlée")
    dataset = folder_of(tmp_path, "10", "2", decomposed, "n04")
    labelled = dataset.labelled(
        ["2", "absent", "10", "crème brûlée", "fish"], ["n00", "n01", "n02", "n03", "n04"]
    )
    assert labelled.classes == {"2": 0, "10": 2, decomposed: 3, "n04": 4}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat", "dgo"], "match no class of the model: dgo"),
        (["crane"], "Name it n1 or n2"),
        (["cat", "."], "outside"),
    ],
)
def test_folders_that_do_not_match_are_named(tmp_path, caplog, folders, message):
    dataset, names = folder_of(tmp_path, *folders), (["cat", "crane", "crane"], ["n0", "n1", "n2"])
    with pytest.raises(GearshiftError, match=message):
        dataset.labelled(*names)
    assert not dataset.labelled_if_possible(*names).classes
    assert message in caplog.text


@pytest.mark.parametrize(
    ("folders", "for_training", "for_checking"),
    [
        (["train/a", "val/a", "test/a"], "train", "val"),
        (["Train/a", "Test/a", "notes"], "Train", "Test"),
        (["train/a"], "train", "train"),
        (["train/a", "test"], "train", "train"),
        (["train", "test", "bus"], ".", "."),
    ],
)
def test_splits_are_not_classes(tmp_path, folders, for_training, for_checking):
    assert folder_of(tmp_path, *folders).root == tmp_path / for_checking
    assert Dataset.scan(tmp_path, for_training=True).root == tmp_path / for_training


def test_a_folder_may_have_the_first_of_a_labels_synonyms(tmp_path):
    assert folder_of(tmp_path, "tabby").labelled(["dog", "tabby, tabby cat"]).classes == {"tabby": 1}


def test_an_unreadable_image_is_skipped_and_named(tmp_path, caplog):
    (tmp_path / "bad.jpg").write_bytes(b"")
    assert len(folder_of(tmp_path, ".")) == 1
    assert "bad.jpg" in caplog.text

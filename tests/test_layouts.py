import json
import unicodedata

import numpy as np
import pytest
from helpers import class_folders, picture
from scipy.io import savemat

from fgvc_nb.data.sources import open_data
from fgvc_nb.errors import UserError
from fgvc_nb.recipes import configure


def rows(source, **options):
    return sorted(open_data(source, configure(**options)).table[["path", "label", "split"]].itertuples(False, None))


def test_plain_and_nested_class_folders(tmp_path):
    class_folders(tmp_path, {"a": 1, "b/cave 3/north": 1})
    assert rows(tmp_path) == [("a/0.png", "a", ""), ("b/cave 3/north/0.png", "b", "")]


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Train", "VALID", "Test"), ("TRAINING", "Validation", "testing")]
)
def test_split_folders_in_any_spelling(tmp_path, names):
    class_folders(tmp_path, {f"{split}/{label}": 1 for split in names for label in "ab"})
    expected = [(f"{n}/{c}/0.png", c, s) for n, s in zip(names, ("train", "val", "test"), strict=True) for c in "ab"]
    assert rows(tmp_path) == sorted(expected)


def test_the_extra_folder_from_unzipping(tmp_path):
    class_folders(tmp_path, {f"murals/{split}/{label}": 1 for split in ("train", "test") for label in "ab"})
    assert open_data(tmp_path).classes == ["a", "b"]


def test_litter_is_not_data(tmp_path):
    class_folders(tmp_path, {"a": 1, "b": 1, ".ipynb_checkpoints": 1, "__MACOSX/a": 1, "a/.thumbnails": 1, "empty": 0})
    for name in (".DS_Store", "a/._0.png", "a/Thumbs.db", "b/notes.txt"):
        (tmp_path / name).write_text("x")
    assert rows(tmp_path) == [("a/0.png", "a", ""), ("b/0.png", "b", "")]


def test_classes_sort_naturally(tmp_path):
    assert open_data(class_folders(tmp_path, {"10": 1, "2": 1, "1": 1})).classes == ["1", "2", "10"]


def test_classes_match_across_splits_whatever_their_spelling(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "Café") for form in ("NFC", "NFD"))
    class_folders(tmp_path, {"train/Tang": 2, "test/tang": 1, f"train/{composed}": 2, f"test/{decomposed}": 1})
    assert open_data(tmp_path).classes == [composed, "Tang"]


def test_a_link_in_a_circle_is_followed_once(tmp_path):
    class_folders(tmp_path, {"a": 1, "b": 1})
    (tmp_path / "a/again").symlink_to(tmp_path)
    assert len(rows(tmp_path)) == 2


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"train/a": 1, "train/b": 1, "extra": 1}, "beside other folders.*extra"), ({".": 2}, "no labelled")],
)
def test_unclear_layouts_are_refused(tmp_path, sizes, cause):
    with pytest.raises(UserError, match=cause):
        open_data(class_folders(tmp_path, sizes))


@pytest.fixture
def cub(tmp_path):
    lists = {
        "classes.txt": "4 004.Ani\n9 009.Blackbird\n40 040.Flycatcher\n",
        "images.txt": "7 004.Ani/a b.jpg\n12 009.Blackbird/c.jpg\n3 040.Flycatcher/d.jpg\n",
        "image_class_labels.txt": "3 40\r\n7 4\r\n12 9\r\n\r\n",
        "train_test_split.txt": "12 0\n7 1\n3 1\n",
    }
    (root := tmp_path / "CUB_200_2011").mkdir()
    for name, text in lists.items():
        (root / name).write_text(text)
    return root


def test_cub_is_joined_by_id(cub):
    expected = [
        ("images/004.Ani/a b.jpg", "004.Ani", "train"),
        ("images/009.Blackbird/c.jpg", "009.Blackbird", "test"),
        ("images/040.Flycatcher/d.jpg", "040.Flycatcher", "train"),
    ]
    assert rows(cub) == rows(cub.parent) == expected
    assert rows(cub, classes="4,009.Blackbird") == expected[:2]
    with pytest.raises(UserError, match="'5' matches 0 classes"):
        rows(cub, classes="4,5")


def test_damaged_lists_are_named(cub):
    (cub / "train_test_split.txt").write_text("12 0\n")
    with pytest.raises(UserError, match=r"looks like CUB.*no entry for '7'"):
        open_data(cub)


def test_stanford_dogs(tmp_path):
    for split, path in (("train", "n01-pug/1.jpg"), ("test", "n02-chow/2.jpg")):
        savemat(tmp_path / f"{split}_list.mat", {"file_list": np.array([[path]], dtype=object), "labels": [[1]]})
    assert rows(tmp_path) == [
        ("Images/n01-pug/1.jpg", "n01-pug", "train"),
        ("Images/n02-chow/2.jpg", "n02-chow", "test"),
    ]


def test_inaturalist(tmp_path):
    kinds = [{"id": 0, "name": "Corvus cornix"}, {"id": 5, "name": "Pica pica"}]
    for name, first in (("train2017.json", 0), ("val2017.json", 2)):
        images = [{"id": first + i, "file_name": f"Aves/a b/{first + i}.jpg"} for i in range(2)]
        notes = [{"id": 9, "image_id": first + 1, "category_id": 0}, {"id": 8, "image_id": first, "category_id": 5}]
        (tmp_path / name).write_text(json.dumps({"images": images, "annotations": notes, "categories": kinds}))
    labels, splits = ["Pica pica", "Corvus cornix"] * 2, ["train", "train", "test", "test"]
    assert rows(tmp_path) == [(f"Aves/a b/{i}.jpg", labels[i], splits[i]) for i in range(4)]


def test_oxford_pets(tmp_path):
    picture(tmp_path / "images/great_pyrenees_7.jpg")
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/trainval.txt").write_text("great_pyrenees_7 16 2 10\n")
    (tmp_path / "annotations/test.txt").write_text("Bengal_1 6 1 2\n")
    assert rows(tmp_path) == [
        ("images/Bengal_1.jpg", "Bengal", "test"),
        ("images/great_pyrenees_7.jpg", "great_pyrenees", "train"),
    ]

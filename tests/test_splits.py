import shutil
from collections import Counter

import pandas as pd
import pytest
from helpers import FAST, class_folders
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fgvc_nb.analysis.check import check
from fgvc_nb.analysis.evaluate import evaluate
from fgvc_nb.analysis.train import train
from fgvc_nb.data.splits import hold_out
from fgvc_nb.errors import UserError


def table(rows):
    return pd.DataFrame(rows, columns=["label", "picture_hash", "group"])


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.sampled_from(["", "", "", "x", "y", "z"])), min_size=1
    )
)
def test_copies_and_groups_stay_together_and_every_class_is_taught(rows):
    rows = table(rows)
    rows["held"] = hold_out(rows, 0.3, seed=0)
    assert (rows.groupby("picture_hash")["held"].nunique() == 1).all()
    assert (rows[rows["group"] != ""].groupby("group")["held"].nunique() == 1).all()
    assert set(rows["label"][~rows["held"]]) == set(rows["label"])


def test_the_split_is_stratified_and_seeded():
    rows = table([(label, i, "") for i, label in enumerate("a" * 50 + "b" * 10 + "c" * 2 + "d")])
    held = hold_out(rows, 0.2, seed=0)
    assert Counter(rows["label"][held]) == {"a": 10, "b": 2, "c": 1}
    assert (held == hold_out(rows, 0.2, seed=0)).all() and (held != hold_out(rows, 0.2, seed=1)).any()


def test_a_made_split_is_saved_and_a_lone_picture_is_trained_on(tmp_path):
    data = class_folders(tmp_path / "data", {"red": 10, "blue": 5, "green": 1})
    run = train(data, tmp_path / "run", **FAST)
    assert Counter(run.split["label"][run.split["split"] == "test"]) == {"red": 2, "blue": 1}
    assert any("not tested" in note and "green" in note for note in run.data["notes"])
    assert evaluate(run)["n"] == 3
    assert evaluate(run, data)["left_out"] == 13  # the whole folder includes what was trained on


def test_the_headline_leaves_out_test_pictures_that_were_trained_on(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    shutil.copy(copy / "train/red/0.png", copy / "test/red/same.png")
    Image.open(copy / "train/red/1.png").save(copy / "test/red/resaved.tif")
    run = train(copy, tmp_path / "run", **FAST)
    assert (run.metrics["test"]["n"], run.metrics["test"]["left_out"]) == (9, 2)
    assert "leaving out 2" in (run.folder / "report.html").read_text()


def test_a_published_split_stays_as_it_is(tmp_path):
    class_folders(tmp_path / "images", {"a": 1, "b": 1})
    shutil.copy(tmp_path / "images/a/0.png", tmp_path / "images/a/1.png")
    lists = {"classes": "1 a\n2 b", "images": "1 a/0.png\n2 b/0.png\n3 a/1.png"}
    for name, text in (lists | {"image_class_labels": "1 1\n2 2\n3 1", "train_test_split": "1 1\n2 1\n3 0"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    found = check(tmp_path).data
    assert found.part("test")["counted"].tolist() == [True]
    assert any("published split" in note for note in found.notes)


def test_a_missing_or_empty_test_folder_shifts_no_label(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    shutil.rmtree(copy / "test/blue")
    (copy / "train/amber").mkdir()
    run = train(copy, tmp_path / "run", **FAST)
    assert run.classes == ["blue", "green", "red"]
    assert run.predictions["predicted"].tolist() == ["green"] * 3 + ["red"] * 3


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"train/a": 2, "train/b": 2, "test/c": 1}, "no training picture for the class 'c'"),
        ({"a": 5}, "only one class, 'a'"),
        ({"a": 1, "b": 1}, "every class is a single picture"),
    ],
)
def test_sets_that_cannot_be_learned(tmp_path, sizes, cause):
    with pytest.raises(UserError, match=cause):
        train(class_folders(tmp_path / "data", sizes), tmp_path / "run", **FAST)
    assert not (tmp_path / "run").exists()


def test_tuning_never_scores_the_test_split(tmp_path, data):
    run = train(data, tmp_path / "run", **FAST, val_share=0.25, score_test=False)
    assert "test" not in run.metrics and run.metrics["val"]["n"] == 6
    assert all(path.startswith("train/") for path in run.predictions["path"])


def test_bad_pictures_are_all_listed_first_and_skipped_on_request(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "train/red/empty.jpg").touch()
    (copy / "test/blue/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"(?s)2 of 35.*skip_unreadable.*gone.png: no such file.*empty.jpg: not a"):
        train(copy, tmp_path / "run", **FAST)
    assert not (tmp_path / "run").exists()
    run = train(copy, tmp_path / "run", **FAST, skip_unreadable=True)
    assert set(run.data["skipped"]) == {"train/red/empty.jpg", "test/blue/gone.png"}

"""What a run folder holds, and using it afterwards."""

import csv
import io
import json
import os
import shutil
from html.parser import HTMLParser

import pytest
from helpers import FAST, class_folders, command, shell
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score

from fgvc_nb.analysis.check import check
from fgvc_nb.analysis.evaluate import evaluate
from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.errors import UserError
from fgvc_nb.files import protect, unprotect
from fgvc_nb.training.runs import load_run
from fgvc_nb.training.scoring import accuracy


def test_the_folder_has_the_promised_files(run):
    names = {
        "config.json",
        "model.safetensors",
        "history.csv",
        "predictions.csv",
        "metrics.json",
        "split.csv",
        "memory.safetensors",
        "report.html",
    }
    assert {path.name for path in run.folder.iterdir()} - {".lock"} == names
    record = json.loads((run.folder / "config.json").read_text())
    assert (record["format_version"], record["classes"]) == (1, ["blue", "green", "red"])
    assert {"torch", "timm"} <= record["versions"].keys()
    assert (run.metrics["test"]["top1"], run.metrics["test"]["n"]) == (1, 9) and run.metrics["train_seconds"] > 0


def test_metrics_evaluate_and_predict_agree_where_the_model_errs(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "test/red/0.png").rename(copy / "test/blue/mislabelled.png")
    run = train(copy, tmp_path / "run", **FAST, method="mfvt")
    rows = run.predictions
    assert run.metrics["test"]["top1"] == accuracy_score(rows["label"], rows["predicted"]) == 8 / 9
    assert evaluate(run)["top1"] == evaluate(run, copy / "test")["top1"] == 8 / 9
    said = predict(run, [copy / path for path in rows["path"]], precision="float32").results
    assert [row["probability"] for row in said] == pytest.approx(rows["probability"].tolist(), abs=1e-4)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_wilsons(n, share):
    right = round(n * share)
    assert accuracy(right, n)["interval"] == pytest.approx(
        list(binomtest(right, n).proportion_ci(method="wilson")), abs=1e-9
    )


def test_a_copied_run_predicts_offline_with_no_cache_and_no_pickle(run, data, tmp_path, own_settings):
    own_settings("[fgvc-nb]\ncache = empty\n")
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "banned = 'pickle.find_class', 'socket.connect', 'socket.getaddrinfo'\n"
        "sys.addaudithook(lambda event, _: event in banned and os._exit(9))"
    )
    copy = shutil.copytree(run.folder, tmp_path / "run")
    done = shell(
        command("predict", copy, data / "test/red/0.png", "--format=json"),
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[0]["label"] == "red"


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "config.json",
            lambda b: b.replace(b'"format_version": 1', b'"format_version": 2'),
            "format_version 2.*Upgrade",
        ),
        ("config.json", lambda b: b[:50], "config.json is damaged"),
        ("model.safetensors", lambda b: b[:-9], "model.safetensors is missing or damaged"),
    ],
)
def test_a_newer_or_damaged_run_is_refused(run, tmp_path, name, change, cause):
    file = shutil.copytree(run.folder, tmp_path / "run") / name
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(UserError, match=cause):
        load_run(file.parent).model()


def test_evaluate_names_an_unknown_class(run, tmp_path):
    with pytest.raises(UserError, match="not trained on the class 'pink'"):
        evaluate(run, class_folders(tmp_path, {"red": 1, "pink": 1}))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text.append(text.strip())


def test_odd_names_stay_text_everywhere(tmp_path):
    names = ["北魏 早期", "$x^$ and $5", "<blink>a", "=1+1", "{{ 7 }}", "001", "NA"]
    data = class_folders(tmp_path / "data", dict.fromkeys(names, 3))
    run = train(data, tmp_path / "run", **FAST)
    assert set(run.classes) == set(run.predictions["label"]) == set(names)
    for page in (Page(run.folder / "report.html"), Page(check(data, tmp_path / "sheet.html").sheet)):
        assert set(names) <= set(page.text) and "blink" not in page.tags
    tables = [path.read_text(encoding="utf-8-sig") for path in run.folder.glob("*.csv")]
    for text in [*tables, predict(run, data).text("csv")]:
        assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(text)) for cell in row)


@given(st.text("'=+-@a1\t", max_size=5))
def test_protecting_a_cell_can_be_undone(cell):
    assert unprotect(protect(cell)) == cell and not protect(cell).startswith(tuple("=+-@\t"))

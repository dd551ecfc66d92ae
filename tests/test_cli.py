import json
import os
import shutil
import sys

import pytest
from helpers import FAST, command, shell

from fgvc_nb.cli import main


@pytest.fixture
def cli(capsys):
    def call(*arguments, **options):
        status = 0
        try:
            main(command(*arguments, **options)[3:])
        except SystemExit as end:
            status = end.code
        return status, *capsys.readouterr()

    return call


def test_train_then_evaluate_by_name(cli, data, home):
    status, out, _ = cli("train", data, "--method", "ViT", **FAST)
    assert status == 0 and "Test accuracy: 100.0%" in out and "left" in out
    assert (home / "runs/colours-vit/report.html").exists()
    assert "Accuracy: 100.0%" in cli("evaluate", "colours-vit")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--method", "farm"], "Unknown method 'farm'. Did you mean 'fram'?"),
        (["--recipe", "fast"], "Unknown recipe 'fast'"),
        (["--set", "omgea=1"], "Did you mean 'omega'?"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--set", "lr=nan"], "lr='nan'"),
        (["--set", "device=cuda:99"], "not available"),
        (["--set", "freqca_layers=3,40"], "Layer 40"),
        (["--epochs", "0"], "epochs=0"),
        (["--epochs", "two"], "--epochs"),
        (["--epoch", "2"], "--epoch"),
        (["--seed", "1", "--set", "seed=2"], "given twice"),
        (["--image-size", "100"], "try 96 or 112"),
        (["--backbone", "vit_smal_patch16_224"], "Unknown backbone"),
        (["--backbone", "resnet18"], "not a plain ViT"),
    ],
)
def test_a_mistake_costs_one_line_and_no_folder(cli, data, tmp_path, arguments, cause):
    status, _, err = cli("train", data, "--out", tmp_path / "run", *arguments)
    assert status != 0 and cause in err and err.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_wrong_paths_are_named(cli, tmp_path):
    assert "Did you mean 'demo'?" in cli("train", "dmeo")[2]
    assert "not a run folder" in cli("evaluate", tmp_path)[2]


def test_a_backbone_that_cannot_be_downloaded_is_an_error(data, tmp_path, own_settings):
    own_settings("[fgvc-nb]\ncache = empty\n")
    done = shell(command("train", data, **FAST), env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot download backbone")
    assert done.stderr.count("\n") == 1 and not (tmp_path / "runs").exists()


def test_predict_is_quiet_and_does_not_wait_for_tables_or_plots(run, data):
    done = shell([sys.executable, "-X", "importtime", *command("predict", run.folder, data / "test/red")[1:]])
    lines = done.stderr.splitlines()
    assert done.returncode == 0 and all(line.startswith("import time:") for line in lines)
    assert {line.split()[-1] for line in lines} & {"timm", "pandas", "matplotlib"} == {"timm"}


def test_predict_reports_bad_files_and_carries_on(cli, run, data, tmp_path):
    (tmp_path / "bad.jpg").write_text("no picture")
    status, out, err = cli(
        "predict", run.folder, tmp_path, data / "test/red", tmp_path / "gone.png", "--format", "json"
    )
    assert status == 1 and "bad.jpg: not a picture" in err and "gone.png: no such file" in err
    assert [row["label"] for row in json.loads(out)] == ["red"] * 3
    for row in json.loads(out):
        assert row.keys() == {"path", "label", "probability", "top", "unsure", "unfamiliar", "distance"}
        assert sum(guess["probability"] for guess in row["top"]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("form", "header"),
    [("table", "label probability doubts path"), ("csv", "path,label,probability,unsure,unfamiliar")],
)
def test_predict_formats(cli, run, data, form, header):
    status, out, _ = cli("predict", run.folder, data / "test/blue/1.png", "--format", form)
    assert status == 0 and out.splitlines()[0].split() == header.split() and out.splitlines()[1].count("blue") == 2


def test_check_says_what_it_found_and_what_is_wrong(cli, data, tmp_path):
    status, out, _ = cli("check", data, "--out", tmp_path / "sheet.html")
    assert status == 0 and "33 pictures in 3 classes" in out
    assert (tmp_path / "sheet.html").read_text().count("<img") == 27
    (shutil.copytree(data, tmp_path / "copy") / "train/red/bad.png").touch()
    status, out, _ = cli("check", tmp_path / "copy")
    assert status == 1 and "Problem: train/red/bad.png" in out


def test_notebooks_are_copied_but_never_over_a_users(cli, tmp_path):
    assert cli("notebooks", tmp_path)[0] == 0 and len(list(tmp_path.glob("lessons/*.ipynb"))) == 14
    (tmp_path / "index.ipynb").write_text("mine")
    assert cli("notebooks", tmp_path)[0] == 1 and (tmp_path / "index.ipynb").read_text() == "mine"


def test_help_does_not_load_torch():
    done = shell([sys.executable, "-X", "importtime", "-m", "fgvc_nb.cli", "--help"])
    assert "train" in done.stdout and "typer" in done.stderr and "torch" not in done.stderr

"""Runs that are killed, stopped, starved or repeated."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import FAST, assert_same_weights, command, contents, picture

from fgvc_nb.analysis.train import train
from fgvc_nb.errors import UserError
from fgvc_nb.layers.amccl import AMCCL
from fgvc_nb.training.learner import Learner
from fgvc_nb.training.runs import load_run, load_tensors

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and limits")
# Everything that draws random numbers or keeps state: mixing, windows, centres and Adam's moments.
LONG = FAST | {"epochs": 4, "mixer": "ramix", "image_size": 96, "precision": "auto"}
CHECKPOINT = "checkpoint.safetensors"


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("unbroken"), **LONG)


def start(data, out, **options):
    arguments = command("train", data, "--out", out, **LONG, **options)
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")


def wait_for(child, text):
    assert any(text in line for line in child.stdout), f"the run ended before it said {text!r}"


def wait_until(child, condition):
    while not condition():
        assert child.poll() is None, child.stdout.read()
        time.sleep(0.0005)


def saved_step(folder):
    return json.loads(load_tensors(folder / CHECKPOINT)[1]["progress"])["step"]


def assert_ends_as(unbroken, data, folder):
    resumed = train(data, folder, **LONG)
    assert_same_weights(folder, unbroken.folder)
    assert resumed.history.drop(columns="seconds").equals(unbroken.history.drop(columns="seconds"))
    assert contents(folder).keys() == contents(unbroken.folder).keys()


@posix
def test_kills_before_training_while_saving_and_while_finishing(unbroken, data, tmp_path):
    with start(data, tmp_path) as child:
        wait_for(child, "Training fram")
        child.kill()
    with start(data, tmp_path, checkpoint_minutes=0) as child:
        wait_for(child, "step 4/")
        wait_until(child, (tmp_path / f"{CHECKPOINT}.partial").exists)
        child.kill()
    assert 4 <= saved_step(tmp_path) < 12
    with pytest.raises(UserError, match="has not finished"):
        load_run(tmp_path)
    with start(data, tmp_path) as child:
        wait_for(child, "Resuming after step")
        wait_until(child, lambda: any(tmp_path.glob("model.*")))
        child.kill()
    assert_ends_as(unbroken, data, tmp_path)


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_saves_first_and_a_second_writer_is_refused(unbroken, data, tmp_path, number):
    with start(data, tmp_path) as child:
        wait_for(child, "epoch 1/")
        child.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(UserError, match="Another process"):
                train(data, tmp_path, **LONG)
        finally:
            child.send_signal(number)
            child.send_signal(signal.SIGCONT)
        said = child.stdout.read()
    assert child.returncode == 130 and "Traceback" not in said
    assert saved_step(tmp_path) == int(re.search(r"saved after step (\d+)", said)[1]) > 3
    assert_ends_as(unbroken, data, tmp_path)


@posix
def test_a_full_disk_keeps_the_last_checkpoint(unbroken, data, tmp_path):
    import resource

    with start(data, tmp_path) as child:
        wait_for(child, "epoch 1/")
        resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (10**7, 10**7))  # the next checkpoint breaks off
        said = child.stdout.read()
    assert child.returncode == 1 and re.search(rf"^Error: Cannot write .*{CHECKPOINT}: .*\n\Z", said, re.MULTILINE)
    assert saved_step(tmp_path) >= 3
    assert_ends_as(unbroken, data, tmp_path)


def test_a_loss_that_is_not_finite_is_named_and_not_saved(unbroken, data, tmp_path, monkeypatch):
    forward, calls = AMCCL.forward, iter(range(1, 99))

    def poisoned(*arguments):
        terms = forward(*arguments)
        return terms | {"contrast": terms["contrast"] * (torch.nan if next(calls) == 5 else 1)}

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"step 5, in the term amccl_contrast\."):
        patch.setattr(AMCCL, "forward", poisoned)
        train(data, tmp_path, **LONG)
    assert saved_step(tmp_path) == 3
    assert_ends_as(unbroken, data, tmp_path)


def test_running_out_of_memory_names_a_setting_that_resumes(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"Out of memory.*--set accumulate=2"):
        patch.setattr(Learner, "step", lambda *_: torch.empty(2**58))
        train(data, tmp_path, **FAST)
    assert train(data, tmp_path, **FAST, accumulate=2).finished


def test_a_finished_run_is_never_changed(run, data, tmp_path):
    before, copy = contents(run.folder), shutil.copytree(data, tmp_path / "moved")
    assert train(copy, run.folder, **FAST).metrics == run.metrics
    with pytest.raises(UserError, match="other settings: seed was 0, now 1"):
        train(data, run.folder, **FAST, seed=1)
    picture(copy / "train/red/3.png", colour=(1, 2, 3))
    with pytest.raises(UserError, match=r"other data: 1 changed \(train/red/3.png\)"):
        train(copy, run.folder, **FAST)
    (copy / "train/red/3.png").rename(copy / "train/blue/9.png")
    with pytest.raises(UserError, match=r"1 added \(train/blue/9.png\); 1 removed"):
        train(copy, run.folder, **FAST)
    assert contents(run.folder) == before


def test_a_folder_of_the_users_is_not_taken(data, tmp_path):
    (tmp_path / "history.csv").write_text("mine")
    with pytest.raises(UserError, match="not empty and holds no run"):
        train(data, tmp_path, **FAST)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

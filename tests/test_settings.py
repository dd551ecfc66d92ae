"""`settings.ini`, options and recipes."""

import json

import pytest
import torch
from helpers import ROOT

from fgvc_nb.config import Config
from fgvc_nb.errors import UserError
from fgvc_nb.recipes import configure
from fgvc_nb.settings import load_settings
from fgvc_nb.training.machine import pick_device, pick_dtype


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("[fgvc-nb]\nruns = my 100% runs\ndevice = cpu\n", "utf-8"),
        ('[FGVC_NB]\r\n  Runs: "my 100% runs"  # here\r\n\r\n    DEVICE=CPU', "utf-8-sig"),
        ("[fgvc-nb]\nruns = my 100% runs\ndata =\ndevice = cpu\n", "utf-16"),
    ],
)
def test_settings_as_people_type_them(own_settings, tmp_path, text, encoding):
    own_settings(text, encoding)
    found = load_settings()
    assert (found.runs, found.data, found.device) == (tmp_path / "my 100% runs", tmp_path / "data", "cpu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[fgvc-nb]\nrun = x", "Did you mean 'runs'"),
        ("[fgvc-nb]\ndevice = gpu", "device is 'gpu'"),
        ("runs = x", r"\[fgvc-nb\] must come first"),
        ("[fgvc-nb]\nruns = x\nruns = y", "already exists"),
    ],
)
def test_wrong_settings_name_the_cause(own_settings, text, cause):
    own_settings(text)
    with pytest.raises(UserError, match=cause):
        load_settings()


def test_a_notebook_in_a_subfolder_finds_the_settings(tmp_path, monkeypatch):
    (tmp_path / "settings.ini").write_text("[fgvc-nb]\ndata = pictures\n")
    (tmp_path / "nbs/lessons").mkdir(parents=True)
    monkeypatch.delenv("FGVC_NB_SETTINGS")
    monkeypatch.chdir(tmp_path / "nbs/lessons")
    assert load_settings().data == tmp_path / "pictures"


@pytest.mark.parametrize(
    ("setting", "cuda", "mps", "device"),
    [
        ("auto", True, True, "cuda:0"),
        ("auto", False, True, "mps"),
        ("auto", False, False, "cpu"),
        ("cpu", True, True, "cpu"),
    ],
)
def test_the_device(own_settings, monkeypatch, setting, cuda, mps, device):
    own_settings(f"[fgvc-nb]\ndevice = {setting}")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(pick_device()) == device


@pytest.mark.parametrize(
    ("device", "native", "dtype"),
    [
        ("cuda", True, "bfloat16"),
        ("cuda", False, "float16"),
        ("cpu", True, "bfloat16"),
        ("cpu", False, "float32"),
        ("mps", True, "float32"),
    ],
)
def test_bfloat16_only_where_the_hardware_has_it(monkeypatch, device, native, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0) if native else (7, 5))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert pick_dtype(torch.device(device)) == getattr(torch, dtype)


def test_text_options_mean_what_typed_ones_do():
    assert configure(flip="false", lr="1e-3", beta="1, 2", stages="[4,3]") == configure(
        flip=False, lr=0.001, beta=(1, 2), stages=(4, 3)
    )


@pytest.mark.parametrize(
    ("method", "dataset", "expected"),
    [
        ("fram", "cub", {"resize": 512, "image_size": 448, "lr": 3e-4, "batch_size": 10, "epochs": 60}),
        ("fram", "dogs", {"beta": (1, 1, 1, 1)}),
        ("mfvt", "cub", {"resize": 600, "image_size": 448, "lr": 0.03, "batch_size": 16, "mixer": "ramix"}),
        ("mfvt", "inat2017", {"resize": 400, "image_size": 304, "lr": 0.02}),
    ],
)
def test_the_paper_recipe_has_the_published_settings(method, dataset, expected):
    expected |= {"rewind": 0}
    expected |= {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 5e-4, "probe_images": 0, "patch_keep": 1}
    assert configure(dataset, method=method, recipe="paper").model_dump(include=set(expected)) == expected


def test_the_printed_reading_covers_every_switch_and_yields_to_the_user():
    switches = [name for name, field in Config.model_fields.items() if "printed" in str(field.annotation)]
    assert {getattr(configure(reading="printed"), name) for name in switches} == {"printed"}
    assert configure(reading="printed", ctra_form="pairwise").ctra_form == "pairwise"


def test_the_manual_names_every_option():
    page = json.dumps(json.loads((ROOT / "nbs/manual/configuration.ipynb").read_text(encoding="utf-8")))
    assert [name for name in Config.model_fields if f"`{name}`" not in page] == []

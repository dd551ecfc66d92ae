"""The benchmark's bookkeeping. No test here judges a time."""

import os
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from helpers import FAST, ROOT, picture, shell

from fgvc_nb.analysis import waits
from fgvc_nb.analysis.timing import Contender, _Bench, race, standings
from fgvc_nb.errors import UserError
from fgvc_nb.models.registry import METHODS
from fgvc_nb.recipes import configure


def test_ratios_are_taken_within_each_round():
    same = {"backbone": "vit_x_patch16", "image_size": 32, "batch_size": 4, "job": "train", "batch_gflop": 10}
    same |= {"peak_gb": 1, "parameters": 1, "ceiling": 60}
    rounds = {"peer": [2, 3, 40], "ours": [1, 3, 10]}
    rows = [same | {"contender": name, "round": i, "seconds": s} for name in rounds for i, s in enumerate(rounds[name])]
    ours = standings(pd.DataFrame(rows), "peer").iloc[1]
    assert ours[["speed", "pictures/s", "share of ceiling"]].tolist() == [2, 1.33, 0.17]


def test_waiting_for_data_is_told_apart_from_learning(tmp_path, monkeypatch):
    """On a made-up clock, a batch takes 1 to arrive and 10 to learn from."""
    ticks, batches, step = [], waits.training_batches, waits.Learner.step
    monkeypatch.setattr(waits, "time", SimpleNamespace(perf_counter=lambda: sum(ticks)))
    monkeypatch.setattr(waits, "training_batches", lambda *given: (ticks.append(1) or b for b in batches(*given)))
    monkeypatch.setattr(waits.Learner, "step", lambda *given: ticks.append(10) or step(*given))
    for number in range(24):
        picture(tmp_path / f"{number}.jpg")
    assert [row["seconds"] for row in waits.first_epoch(tmp_path, configure(**FAST), 2)] == [33, 3, 33, 3]


@pytest.mark.parametrize("peer", [False, True])
def test_counting_operations_after_a_prediction_keeps_no_activations(peer):
    bench, tracked = _Bench(Contender(peer=peer), configure(**FAST)), []
    bench.model.register_forward_hook(lambda *_: tracked.append(torch.is_grad_enabled()))
    with torch.enable_grad():  # restores the mode, whatever happens
        bench.seconds("predict")
        bench.facts()
    assert tracked == [False, False]


class Doomed(Contender):
    """Ends the process that receives it, as running out of memory would."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_race_that_cannot_be_run_says_what_to_change():
    with pytest.raises(UserError, match=r"lack of memory\. Lower `together`"):
        race({"one": Doomed(), "other": Doomed()}, 1)
    with pytest.raises(UserError, match="at least 2"):
        race({"one": Contender(), "other": Contender()}, 1, together=1)


def run_notebook(out, **given):
    given |= {"rounds": 1, "out": out, "options": " ".join(f"{key}={value}" for key, value in FAST.items())}
    pairs = [word for name, value in given.items() for word in ("-p", name, value)]
    return shell([sys.executable, "-m", "papermill", ROOT / "nbs/experiments/speed.ipynb", out / "out.ipynb", *pairs])


def test_a_mistyped_collection_is_refused_before_anything_is_timed(data, tmp_path):
    done = run_notebook(tmp_path, parts="accuracy", data=f"{data} nowhere")
    assert done.returncode != 0
    assert "Data 'nowhere' is not a folder" in done.stderr
    assert not (tmp_path / "accuracy.csv").exists()


def test_the_notebook_runs_at_a_small_size(data, tmp_path):
    done = run_notebook(tmp_path, parts="steps accuracy", data=data)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "accuracy.csv")[["method", "n"]].to_numpy().tolist() == [
        ["fram", 9],
        ["stock timm", 9],
    ]
    times = pd.read_csv(tmp_path / "steps.csv")
    heats = times.query("job == 'train'").groupby("round")["contender"].agg(list)
    assert all(heat[0] == "stock timm" and len(heat) <= 3 for heat in heats)
    assert [name for heat in heats for name in heat[1:]] == [*METHODS, "timm, our attention and allocator"]
    work = times.groupby("contender")["batch_gflop"].first()
    tokens, dim = 10, 192  # ViT-Ti at 48 px: twelve blocks, the patch embedding and the head
    multiply_adds = 12 * (12 * tokens * dim**2 + 2 * tokens**2 * dim) + 9 * 768 * dim + 200 * dim
    assert work["stock timm"] == pytest.approx(8 * 2 * multiply_adds / 1e9, rel=0.01)
    # In the last block plain ViT skips the patches' attention, projection and MLP. FRAM-ViT saves only part of the MLP.
    skipped = 8 * 2 * 9 * (9 * dim**2 + 2 * tokens * dim) / 1e9
    assert work["stock timm"] - work["vit"] == pytest.approx(skipped, rel=0.02)
    assert work["fram"] - work["vit"] > skipped / 2

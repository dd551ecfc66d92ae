"""The runner, its tables, the claims that follow from them, and every experiment at `smoke` scale."""

import shutil

import nbformat
import numpy as np
import pytest
from filelock import FileLock
from helpers import NBS, contents, papermill, picture

from fgvc_nb.analysis.records import load
from fgvc_nb.errors import UserError
from fgvc_nb.recipes import configure
from fgvc_nb.studies.claims import NOT_RUN, judge
from fgvc_nb.studies.scales import scale_of
from fgvc_nb.studies.study import Study
from fgvc_nb.studies.summaries import summary
from fgvc_nb.studies.tables import load_study, outcomes, save_study
from fgvc_nb.training.learner import Learner
from fgvc_nb.training.stopping import Stopped

ARMS = {"plain": {"method": "vit"}, "fused": {"method": "mfvt"}}
STUDIES = sorted({path.stem for path in NBS.glob("experiments/*.ipynb")} - {"train", "speed"})


@pytest.fixture
def study(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "my colours")

    def make(name="trial", scale="smoke", seeds=0, tune_on="none", options=""):
        return Study.of(name, "fram", scale, copy, seeds, tune_on, str(tmp_path / "out"), options)

    return make


def test_runs_are_shared_between_studies_until_the_data_changes(study, tmp_path, capsys):
    first, second = study(seeds="0, 1"), study("other", options="threads=1")
    records = first.run(ARMS)
    assert capsys.readouterr().out.startswith("4 runs, of which up to 4 are still to do: about 0:")
    run = first.runs["my colours", "plain", 0]
    assert outcomes(records[:1])[0].tolist() == (run.predictions["label"] == run.predictions["predicted"]).tolist()
    assert summary(load_study("trial", tmp_path / "out"), "plain")["seeds"].tolist() == [2, 2]
    before = contents(run.folder)
    second.run({"again": {"method": "vit"}})
    assert second.runs["my colours", "again", 0].folder == run.folder and contents(run.folder) == before
    picture(tmp_path / "my colours/train/red/new.png")
    second.run({"again": {"method": "vit"}})
    assert second.runs["my colours", "again", 0].folder != run.folder


def test_the_paper_scale_is_the_papers_recipe_for_every_arm():
    for paper, benchmark in (("fram", "dogs"), ("mfvt", "inat2017")):
        for own in ({}, {"image_size": 224}):
            ours = configure(benchmark, method=paper, **scale_of("paper", paper, benchmark, own).options)
            assert ours.model_copy(update={"recipe": "paper"}) == configure(
                benchmark, method=paper, recipe="paper", **own
            )


def test_a_failed_run_is_marked_and_the_others_go_on(study):
    table = summary(study().run({"plain": ARMS["plain"], "deep": {"ctra_layers": 40}, "fused": ARMS["fused"]}), "plain")
    assert table["seeds"].tolist() == [1, 0, 1] and table["trouble"]["deep"].startswith("failed: Layer 40")


def test_a_stopped_study_resumes_and_a_taken_run_is_skipped(study, monkeypatch, home):
    step, arms = Learner.step, {name: arm | {"checkpoint_minutes": 0} for name, arm in ARMS.items()}

    def stopping(self, number, *batch):
        if number == 1 and self.steps == 2:
            raise Stopped("Stopped.")
        return step(self, number, *batch)

    locks = set(home.glob("runs/studies/my colours/*.lock"))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Learner, "step", stopping)
        study().run(arms)
    (log,) = [
        log
        for log in home.glob("runs/studies/my colours/*.log")
        if not (log.with_suffix("") / "metrics.json").exists()
        and log.name.startswith("vit")
        and log.with_suffix(".lock") not in locks
    ]
    with FileLock(log.with_suffix(".lock")):
        assert study().run(arms)["status"].tolist() == ["unfinished", "finished"]
    assert set(study().run(arms)["status"]) == {"finished"} and "Resuming after step 1" in log.read_text()


def test_rates_are_chosen_without_scoring_the_test_split(study, tmp_path):
    records = study(tune_on="").run({"plain": ARMS["plain"]})
    tried = load_study("rates", tmp_path / "out").query("data == 'my colours'")
    assert set(tried["split"]) == {"val"} and sorted(tried["lr"]) == [1e-4, 3e-4]
    assert records["lr"][0] in (1e-4, tried["lr"][tried["log_loss"].idxmin()])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"scale": "papr"}, "Did you mean 'paper'"),
        ({"seeds": "0-2"}, "whole numbers"),
        ({"options": "omgea=1"}, "omega"),
    ],
)
def test_a_mistake_is_refused_at_once(study, given, cause):
    with pytest.raises(UserError, match=cause):
        study(**given)


@pytest.mark.parametrize(
    ("scale", "n", "counts"), [("paper", 5794, True), ("paper", 585, False), ("custom", 5794, False)]
)
def test_a_full_scale_run_takes_its_place_among_the_claims(tmp_path, scale, n, counts):
    def row(arm, share):
        bits = "x" + np.packbits(np.arange(n) < share * n).tobytes().hex()
        same = {"study": "comparison", "data": "cub", "scale": scale, "seed": 0, "status": "finished", "n": n}
        return same | {"arm": arm, "split": "test", "benchmark": "cub", "pictures": "p", "right": bits}

    save_study(tmp_path, lambda: [row("fram", 0.91), row("acc-vit", 0.905)])
    claims = judge(tmp_path).set_index(["claim", "quoted"])
    accuracy, gain = (
        claims.loc["FRAM-ViT's accuracy", "91.15 on CUB"],
        claims.loc["FRAM-ViT over ACC-ViT", "+1.35 on CUB"],
    )
    assert accuracy["verdict"] == ("holds" if counts else NOT_RUN)
    assert (gain["ours"] == "+0.5 (+0.3 to +0.7)" and gain["measured on"] == "cub, paper, 1 seed") == counts


@pytest.mark.parametrize("name", STUDIES)
def test_an_experiment_runs_at_smoke_scale(name, tmp_path):
    done = papermill(NBS / f"experiments/{name}.ipynb", tmp_path / "out.ipynb", scale="smoke", out=tmp_path)
    assert done.returncode == 0, done.stderr
    records = load_study(name, tmp_path).query("scale == 'smoke'")
    assert set(records["status"]) == {"finished"}
    claimed = load("claims").query("study == @name")
    assert {*claimed["arm"], *claimed["versus"]} - {"", "API-Net", "RAMS-Trans"} <= set(records["arm"])
    outputs = [output for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells for output in cell.get("outputs", [])]
    assert any("smoke scale" in output.get("data", {}).get("text/html", "") for output in outputs)

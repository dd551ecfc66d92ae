import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from fgvc_nb.data.murals import MuralStyle, paint_mural, write_murals
from fgvc_nb.data.sources import open_data

OFF = {"brush": 0, "motif": 0, "composition": 0, "damage": 0}


def differences(**cues):
    early, late = (paint_mural(dynasty, 7, MuralStyle(**OFF | cues), 128) for dynasty in (0, 5))
    return (early.pixels != late.pixels).any(-1), early.mask


def test_only_the_cues_tell_dynasties_apart():
    assert not differences(damage=1)[0].any()
    for cue, in_the_mask in (("motif", True), ("brush", False), ("composition", False)):
        changed, mask = differences(**{cue: 1})
        assert changed.sum() > 100
        assert mask[changed].mean() == pytest.approx(float(in_the_mask), abs=0.05)


def test_damage_grows_with_its_strength():
    whole, *worn = (paint_mural(2, 1, MuralStyle(damage=level), 64).pixels.astype(int) for level in (0, 1, 2))
    assert 0 < np.abs(worn[0] - whole).mean() < np.abs(worn[1] - whole).mean()


def test_colour_alone_does_not_solve_it():
    labels = np.arange(240) % 6
    pixels = [paint_mural(int(label), seed, size=96).pixels for seed, label in enumerate(labels)]
    histograms = [np.bincount((p // 64 @ [16, 4, 1]).ravel(), minlength=64) ** 0.5 / 96 for p in pixels]
    assert cross_val_score(LogisticRegression(alpha=0.1, max_iter=500), histograms, labels, cv=3).mean() < 0.35


def test_written_murals_are_seeded_and_labelled_synthetic(tmp_path):
    one, same, other = (
        write_murals(tmp_path / name, 1, 1, seed=seed) for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    files = [{path.read_bytes() for path in folder.rglob("*.jpg")} for folder in (one, same, other)]
    assert len(files[0]) == 12 and files[0] == files[1] and not files[0] & files[2]
    assert "synthetic" in open_data(one).summary() and open_data(one / "test").synthetic

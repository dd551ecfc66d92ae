"""Each module against its equations in plain loops."""

import numpy as np
import plain
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain import array
from sklearn.linear_model import LogisticRegression

from fgvc_nb.layers.amccl import AMCCL, adaptive_margin
from fgvc_nb.layers.aof import omni_focus, token_groups
from fgvc_nb.layers.ctra import CTRA, PairwiseCTRA
from fgvc_nb.layers.freqca import FreqCA
from fgvc_nb.layers.heads import Head
from fgvc_nb.layers.probe import fit_head

GATES = ["printed", "identity", "bands"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(ours, expected, tolerance=1e-4):
    np.testing.assert_allclose(array(ours), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("form", GATES)
@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 5, 5), (2, 3, 6), (1, 1, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_freqca(form, shape, dtype):
    module, maps = FreqCA(16, 4, form), torch.randn(*shape, 16).to(dtype)
    torch.nn.init.normal_(module.w2.weight, std=0.3)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        out = module(maps)
    expected = [plain.freqca(one, array(module.w1.weight), array(module.w2.weight), form) for one in array(maps)]
    assert out.dtype == dtype
    close(out, expected, 1e-4 if dtype == torch.float32 else 0.04)


@pytest.mark.parametrize("form", ["identity", "bands"])
def test_freqca_starts_as_the_identity(form):
    maps = 30 * torch.randn(2, 7, 7, 16)
    close(FreqCA(16, 4, form)(maps), array(maps))


@pytest.mark.parametrize("form", GATES)
@pytest.mark.parametrize("level", [0.0, 3.0])
def test_freqca_has_a_finite_gradient_on_a_constant_map(form, level):
    module, maps = FreqCA(16, 4, form), torch.full((1, 4, 4, 16), level, requires_grad=True)
    torch.nn.init.normal_(module.w2.weight)
    module(maps).sum().backward()
    assert maps.grad.isfinite().all()


@pytest.mark.parametrize("scale", [None, 0.1])
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("half", [False, True])
def test_ctra(scale, batch, half):
    module, tokens = CTRA(64, printed=scale is None), torch.randn(batch, 5, 64)
    with torch.autocast("cpu", enabled=half):
        out = module(tokens)
    close(out, [plain.ctra(one, module, scale) for one in array(tokens)], 0.01 if half else 1e-5)


def test_pairwise_ctra():
    module, tokens = PairwiseCTRA(2, 0.3), torch.randn(3, 4, 8)
    module.slopes.data = torch.tensor([1.0, -2.0])
    expected = [[[[0.3 * s * plain.cosine(a, b) for b in z] for a in z] for s in (1, -2)] for z in array(tokens)]
    close(module(tokens), expected)


@pytest.mark.parametrize("printed", [False, True])
@pytest.mark.parametrize(("batch", "patches", "count"), [(1, 16, 4), (3, 361, 4), (2, 10, 3)])
def test_omni_focus(printed, batch, patches, count):
    tensors = torch.randn(batch, 6), torch.randn(batch, patches, 6), torch.rand(batch, patches)
    expected = [plain.omni_focus(*one, count, printed) for one in zip(*map(array, tensors), strict=True)]
    with torch.autocast("cpu"):  # the means stay in float32
        close(omni_focus(*tensors, count, printed), expected)


@given(st.lists(st.integers(1, 4), min_size=6, max_size=40), st.integers(1, 6))
def test_groups_of_tied_scores_are_even_and_ordered(scores, count):
    group = token_groups(torch.tensor([scores]).bfloat16(), count)[0]
    members = [(group == k).nonzero()[:, 0].tolist() for k in range(count)]
    assert members == [sorted(each) for each in plain.groups(scores, count, printed=False)]
    assert max(map(len, members)) - min(map(len, members)) <= 1


def test_printed_thresholds_leave_tied_groups_empty():
    scores = [1.0, 1, 1, 1, 1, 1, 2, 3]
    group = token_groups(torch.tensor([scores]), 4, printed=True)[0]
    assert [(group == k).nonzero()[:, 0].tolist() for k in range(4)] == plain.groups(scores, 4, printed=True)
    assert group.bincount().tolist() == [6, 0, 0, 2]


def test_margins_have_the_stated_directions():
    ends = torch.tensor([0.0, 1.0])
    close(adaptive_margin(ends, form="printed"), [1.0, 0.5677])
    close(adaptive_margin(ends), [0.5677, 1.0])


@pytest.mark.parametrize("form", ["printed", "intended", "fixed"])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("summed", [False, True])
def test_amccl_over_several_batches(form, raw, summed):
    module = AMCCL(6, 5, xi=0.7, margin=form, raw=raw, summed=summed)
    centres = {j: np.zeros(5) for j in range(6)} if raw else {}
    for batch in (1, 3, 8, 5, 1):
        features, labels = torch.randn(batch, 5, requires_grad=True), torch.randint(5, (batch,))
        with torch.autocast("cpu"):
            terms = module(features, labels)
        centre, contrast = plain.amccl(array(features), labels.tolist(), centres, form, raw, summed)
        close(terms["centre"], centre)
        close(terms["contrast"], 0.7 * contrast)
        close(module.centres[list(centres)], list(centres.values()))
        sum(terms.values()).backward()
        assert features.grad.isfinite().all()


def test_amccl_ignores_mixed_pictures():
    features, labels = torch.randn(6, 4), torch.tensor([0, 1, 0, 2, 1, 0])
    use, masked, alone = torch.tensor([1, 1, 0, 0, 1, 1]).bool(), AMCCL(3, 4), AMCCL(3, 4)
    torch.testing.assert_close(masked(features, labels, use), alone(features[use], labels[use]))
    torch.testing.assert_close(masked.state_dict(), alone.state_dict())
    assert sum(masked(features, labels, torch.zeros(6).bool()).values()) == 0


def test_amccl_centres_stand_still_outside_training():
    module, labels = AMCCL(2, 4), torch.tensor([0, 1])
    module(torch.randn(2, 4), labels)
    before = module.centres.clone()
    module.eval()(torch.randn(2, 4), labels)
    assert torch.equal(module.centres, before)
    assert not list(module.parameters())


def test_a_probe_is_scikit_learns_logistic_regression():
    labels = torch.arange(90) % 3
    features = 5 + 3 * (torch.randn(3, 8)[labels] + 2 * torch.randn(90, 8))
    head = Head(8, 3, None)
    fit_head(head, features, labels, penalty=10)
    x = array(features) - array(features).mean(0)
    x /= np.sqrt((x**2).mean())
    close(head(features).softmax(1), LogisticRegression(alpha=10, tol=1e-8).fit(x, labels).predict_proba(x), 2e-3)

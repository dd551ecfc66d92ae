import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fgvc_nb.layers.backbone import Features
from fgvc_nb.recipes import configure
from fgvc_nb.training.mixing import Box, Mixer, draw_boxes, paste

MIXERS = ["cutmix", "resizemix", "transmix", "ramix"]


def flat(labels, size=32):
    """Pictures whose every pixel is their label."""
    return labels.float().view(-1, 1, 1, 1).expand(-1, 3, size, size)


@pytest.mark.parametrize("shapes", [[(40, 40), (40, 40)], [(35, 50), (45, 25)]])
def test_paste_is_pillows(shapes):
    a, b = (torch.rand(1, *shape, generator=torch.Generator().manual_seed(n)) for n, shape in enumerate(shapes))
    mixed, mask = paste(a, b, Box(3, 5, 28), Box(20, 9, 12))
    expected = Image.fromarray(b[0].numpy()).copy()
    expected.paste(Image.fromarray(a[0].numpy()).crop((5, 3, 33, 31)).resize((12, 12), Image.BILINEAR), (9, 20))
    np.testing.assert_allclose(mixed[0], np.asarray(expected), atol=1e-5)
    assert torch.equal(mask.bool(), mixed[0] != b[0])


@given(st.sampled_from(MIXERS), st.integers(4, 64), st.integers(0, 10**6))
def test_a_batch_is_pillows_picture_by_picture(mixer, size, seed):
    images = torch.randint(256, (5, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))
    batch = Mixer(configure(mixer=mixer, mix_share=1), 5).mix(images, torch.arange(5), np.random.default_rng(seed))
    rng = np.random.default_rng(seed)
    rng.random(5)  # the draw of which pictures to mix
    for i in range(5):
        source, target = draw_boxes(mixer, size, rng)
        for channel in range(3):
            a, b = (Image.fromarray(images[row, channel].float().numpy()).copy() for row in (i - 1, i))
            piece = a.crop((source.left, source.top, source.left + source.side, source.top + source.side))
            b.paste(piece.resize((target.side,) * 2, Image.BILINEAR), (target.left, target.top))
            np.testing.assert_allclose(batch.images[i, channel], np.asarray(b), atol=0.01)
        assert batch.masks[i].sum() == target.side**2


@given(st.sampled_from(MIXERS), st.integers(16, 448), st.integers(0, 10**6))
def test_boxes_lie_inside_and_have_the_papers_sizes(mixer, size, seed):
    source, target = draw_boxes(mixer, size, np.random.default_rng(seed))
    assert all(0 <= edge <= size - box.side for box in (source, target) for edge in (box.top, box.left))
    if mixer == "ramix":
        assert source.side == round(0.7 * size) and target.side >= round(0.25 * size)
    elif mixer == "resizemix":
        assert source.side == size and round(0.1 * size) <= target.side <= round(0.8 * size)
    else:
        assert source == target


@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize("reading", ["default", "printed"])
@pytest.mark.parametrize(("how", "layers"), [("last", [2]), ("mean", [0, 1, 2])])
def test_labels_are_equations_9_and_10(mixer, reading, how, layers):
    labels, mixing = torch.arange(7), Mixer(configure(mixer=mixer, reading=reading, mix_attention=how), 7)
    batch = mixing.mix(flat(labels), labels, np.random.default_rng(0))
    attention = {layer: torch.rand(7, 2, 17).softmax(-1)[..., 1:] for layer in range(3)}
    targets = mixing.targets(batch, Features({}, None, attention, (4, 4)))
    assert 0 < targets.pure.sum() < 7
    for i, image in enumerate(batch.images[:, 0].round().long()):
        pasted = image != i  # read from the pixels, not from the mixer's mask
        row = sum(attention[layer][i, head] for layer in layers for head in range(2)) / (2 * len(layers))
        inside = sum(row[4 * y + x] for y in range(4) for x in range(4) if pasted[8 * y + 4, 8 * x + 4])
        by_attention, by_area = inside / (1 if reading == "printed" else row.sum()), pasted.sum() / 32**2
        lam = {"ramix": by_attention, "transmix": (by_attention + by_area) / 2}.get(mixer, by_area)
        expected = torch.zeros(7)
        expected[i] = 1 - lam
        expected[image[pasted].unique()] += lam
        torch.testing.assert_close(targets.soft[i], expected)
        assert targets.pure[i] == (not pasted.any())


def test_a_batch_of_one_is_left_alone():
    labels = torch.tensor([2])
    batch = Mixer(configure(mixer="ramix", mix_share=1), 3).mix(flat(labels), labels, np.random.default_rng(0))
    assert not batch.masks.any()


@pytest.mark.parametrize(("recipe", "expected"), [("quick", [True, False]), ("paper", [True, True])])
def test_only_the_quick_recipe_stops_mixing_half_way(recipe, expected):
    labels, mixer = torch.arange(8), Mixer(configure(method="mfvt", recipe=recipe), 8)
    batches = [mixer.mix(flat(labels), labels, np.random.default_rng(0), done) for done in (0.49, 0.99)]
    assert [bool(batch.masks.any()) for batch in batches] == expected


def test_mix_attention_picks_the_layers():
    assert [Mixer(configure(mixer="ramix", mix_attention=how), 2).rows for how in ("last", "mean")] == ["last", "all"]

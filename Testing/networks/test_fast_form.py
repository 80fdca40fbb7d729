import math

import numpy as np
import pytest
import torch

from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.mtvnet.attention import Attention
from SuperResolutionLib.networks.mtvnet.baseline import unfused
from SuperResolutionLib.networks.mtvnet.fast import head
from SuperResolutionLib.networks.mtvnet.fast.form import fast_form
from SuperResolutionLib.volume.grid import as_box

ONE_LEVEL = {"context_sizes": (8,), "patch_sizes": (2,), "shallow_channels": (4,), "blocks": (2,), "layers": (3,)}
THREE_LEVELS = {"shallow_channels": (2, 3, 4), "blocks": (1, 1, 1), "layers": (2, 2, 2)}
VARIANTS = {
    "x1": {"scale": 1},
    "x3": {"scale": 3},
    "x4": {"scale": 4},
    "one level": ONE_LEVEL,
    "three levels": {"context_sizes": (32, 16, 8), "patch_sizes": (8, 4, 2), **THREE_LEVELS},
    "levels of one size": {"context_sizes": (8, 8, 8), "patch_sizes": (2, 2, 2), **THREE_LEVELS},
    "odd patches": {"context_sizes": (20, 12), "patch_sizes": (5, 3), "token_upsampler": "shuffle"},
    "single-voxel tokens": {"context_sizes": (8, 4), "patch_sizes": (2, 1)},
    "one window": {"window": 4},
    "three windows": {"context_sizes": (24, 12)},
    "a window size a level": {"patch_sizes": (2, 2), "window": (4, 2)},
    "no carriers": {"carriers": 0},
    "no positions": {"shift": False, "carrier_bias": False, "carrier_position_code": False},
    "nearest": {"upsampler": "nearest", "scale": 3},
    "fine convolution": {"upsampler": "nearest", "scale": 4, "fine_convolution": True},
}


@pytest.mark.parametrize("name", ["l1_x3", "l2_x2", "l3_x4"])
def test_every_form_matches_the_authors_output(parity_folder, name):
    model, arrays = load_model(parity_folder / name / "100_G.h5"), np.load(parity_folder / name / "io.npz")
    for form in (model, unfused(model), fast_form(model)):
        with torch.inference_mode():
            assert np.abs(form(torch.from_numpy(arrays["input"])).numpy() - arrays["output"]).max() < 1e-4


@pytest.mark.parametrize("name", VARIANTS)
def test_the_fast_form_of_every_variant_is_the_same_function(tiny, name):
    model = tiny(**VARIANTS[name])
    cubes = torch.rand(2, 1, *[model.config.context] * 3)
    expected = unfused(model)(cubes)
    for form in (model, fast_form(model)):
        assert (form(cubes) - expected).abs().max() < 1e-4 * expected.std()


def test_at_a_high_temperature_masked_pairs_still_count(tiny):
    model, cubes = tiny(), torch.rand(1, 1, 16, 16, 16)
    for attention in model.modules():
        if isinstance(attention, Attention):
            attention.log_temperature.fill_(math.log(100))
    torch.testing.assert_close(fast_form(model)(cubes), unfused(model)(cubes), atol=2e-3, rtol=0)


def test_half_precision_gives_float32_that_is_close(tiny):
    model, cubes = tiny(scale=4), torch.rand(1, 1, 16, 16, 16)
    output, expected = fast_form(model, torch.bfloat16)(cubes), model(cubes)
    assert output.dtype == torch.float32 and (output != output.bfloat16()).any()
    assert 0 < (output - expected).std() < 0.05 * expected.std()


@pytest.mark.parametrize("name", ["x1", "x3", "x4", "fine convolution"])
def test_the_head_gives_any_box_in_slabs_of_one_plane(tiny, name, monkeypatch):
    monkeypatch.setitem(head._SLAB_VALUES, "cpu", 1)
    model, features, random = tiny(**VARIANTS[name]), torch.randn(1, 4, 7, 5, 6), np.random.default_rng(0)
    expected, slab_head = model.head(features)[:, 0], head.SlabHead(model.head, torch.float32)
    for _ in range(8):
        starts = random.integers(expected.shape[1:])
        box = as_box(starts, random.integers(starts, expected.shape[1:]) + 1)
        output = slab_head.enlarge(features.permute(0, 2, 3, 4, 1), box)
        torch.testing.assert_close(output, expected[:, *box], atol=1e-4, rtol=0)


def test_attention_never_waits_for_a_cudnn_plan_and_leaves_the_callers_choice_alone(tiny, monkeypatch):
    fused, allowed = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return fused(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    fast_form(tiny())(torch.rand(1, 1, 16, 16, 16))
    assert allowed and not any(allowed) and torch.backends.cuda.cudnn_sdp_enabled()

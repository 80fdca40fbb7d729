from dataclasses import replace

import pytest
import torch

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.mtvnet.baseline import unfused
from SuperResolutionLib.networks.mtvnet.config import preset
from SuperResolutionLib.networks.mtvnet.one_pass.config import OnePassConfig
from SuperResolutionLib.networks.mtvnet.svhat import StochasticDepth
from SuperResolutionLib.networks.mtvnet.transformer import DCHATBlock, TokenLevels
from SuperResolutionLib.networks.mtvnet.upsampling import ShuffleStage

ANY_RATIO = OnePassConfig(
    (24, 16), (6, 4), (0, 8), (1, 2), (2, 2), 1, 8, 4, 2, 4, 2, (), True, False, False, trunk_blocks=(1, 1)
)


def gradients(model, cubes):
    model.requires_grad_().zero_grad()
    torch.manual_seed(0)
    model(cubes).square().mean().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize(("name", "millions"), [("L1", 34.6), ("L2", 54.8), ("L3", 73.2), ("L1-no-carriers", 19.3)])
def test_presets_have_the_papers_live_parameters(name, millions):
    with torch.device("meta"):
        model = build_model(preset(name))
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == millions


@pytest.mark.parametrize("changes", [{}, {"carriers": 0}, {"scale": 4}])
def test_every_parameter_is_used(tiny, changes):
    found = gradients(tiny(**changes), torch.rand(1, 1, 16, 16, 16))
    assert [name for name, gradient in found.items() if gradient is None or not gradient.any()] == []


def test_gathers_and_checkpoints_leave_the_gradients_alone(tiny):
    model, cubes = tiny(stochastic_depth=0.3).train(), torch.rand(2, 1, 16, 16, 16)
    expected = gradients(unfused(model), cubes)
    for block in model.modules():
        if isinstance(block, DCHATBlock):
            block.gradient_checkpointing = True
    torch.testing.assert_close(gradients(model, cubes), expected, atol=1e-4, rtol=1e-3)


def test_batch_items_are_independent(tiny):
    model, cubes = tiny(), torch.rand(2, 1, 16, 16, 16)
    torch.testing.assert_close(model(cubes)[1:], model(cubes[1:]), atol=1e-4, rtol=0)


def test_a_cube_of_another_size_is_refused(tiny):
    with pytest.raises(ValueError, match=r"\(1, 16, 16, 16\)"):
        tiny()(torch.rand(1, 1, 32, 32, 32))


def test_stochastic_depth_rises_within_each_level_and_keeps_the_mean():
    with torch.device("meta"):
        groups = TokenLevels(preset("L2")).groups
    coarse, fine = ([layer.drop.rate for block in group.blocks for layer in block.layers] for group in groups)
    assert fine == sorted(fine) and (fine[0], fine[-1]) == (0, pytest.approx(0.032)) and coarse == fine[:12]

    torch.manual_seed(0)
    kept = StochasticDepth(0.25)(torch.ones(50, 50, 2, 2))
    assert kept.mean() == pytest.approx(1, abs=0.05) and (kept == 0).any() and (kept == kept[..., :1, :1]).all()


def test_a_new_shuffle_stage_has_no_checkerboard():
    output = ShuffleStage(2, 3, 2)(torch.rand(1, 2, 4, 4, 4))
    torch.testing.assert_close(output[..., ::2, ::2, ::2], output[..., 1::2, 1::2, 1::2])
    assert output.std() > 0


def test_the_any_ratio_transformer_trains_in_half_precision_and_loads_into_a_larger_tile():
    small = TokenLevels(ANY_RATIO)
    with torch.autocast("cpu", torch.bfloat16):
        small([torch.randn(2, 8, 4, 4, 4)] * 2).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in small.parameters())
    large = TokenLevels(replace(ANY_RATIO, context_sizes=(48, 32)))
    large.load_state_dict(small.state_dict())
    assert large([torch.randn(1, 8, 8, 8, 8)] * 2).shape == (1, 8, 8, 8, 8)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"scale": 5}, "scale"),
        ({"carriers": 1}, "odd"),
        ({"heads": 3}, "heads"),
        ({"context_sizes": (256, 64, 32)}, "unequal window counts"),
        ({"context_sizes": (128, 64, 30)}, "whole number of windows"),
        ({"blocks": (1, 2)}, "one entry a level"),
        ({"width": 10**9}, "whole numbers"),
        ({"width": 128.0}, "whole numbers"),
        ({"head_channels": (64,)}, "one entry a stage"),
    ],
)
def test_impossible_configs_say_why(changes, reason):
    with pytest.raises(SuperResolutionError, match=reason):
        replace(preset("L3"), **changes)

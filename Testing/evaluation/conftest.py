from dataclasses import replace

import pytest
import torch

from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.weights import save_weights
from Testing.one_pass import COMPACT


@pytest.fixture(scope="session")
def small_weights(tmp_path_factory):
    """A narrow any-ratio network whose random weights do change its estimate."""
    torch.manual_seed(0)
    model = build_model(replace(COMPACT, shallow_channels=(0, 8), trunk_blocks=(1, 0)))
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    save_weights(model, path)
    return path

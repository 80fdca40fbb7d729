from dataclasses import replace

import numpy as np
import pytest
import torch

from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.mtvnet.config import Config

TINY = Config((16, 8), (4, 2), (3, 4), (1, 1), (2, 2), 2, 8, 4, 2, 2, 2, (4, 3), position_width=8)


@pytest.fixture
def tiny():
    """Makes a small network in which every parameter matters, from changes to one config."""

    def make(config=TINY, **changes):
        torch.manual_seed(0)
        model = build_model(replace(config, **changes)).eval().requires_grad_(False)
        for name, parameter in model.named_parameters():
            if name.endswith("log_temperature"):  # at 10, heads this narrow amplify float32's rounding a hundredfold
                parameter.fill_(1.0)
            spread = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
            parameter.add_(spread * torch.randn_like(parameter))
        return model

    return make


@pytest.fixture
def parity_folder(shared):
    return shared / "reference" / "mtvnet-parity"


@pytest.fixture
def noise():
    return lambda *shape: np.random.default_rng(1).random(shape, np.float32)

from dataclasses import replace

import pytest
import torch

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.loading import build_model, load_model
from SuperResolutionLib.networks.mtvnet.config import Config
from SuperResolutionLib.networks.mtvnet.unrolled.config import UnrolledConfig
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.training.preparation import Sources, prepare_cache

SMALL = {"width": 8, "growth": 4, "heads": 2, "position_width": 8}
CONFIGS = {
    "fixed": Config((16, 8), (4, 2), (4, 4), (1, 1), (2, 2), 2, window=2, carriers=2, head_channels=(4,), **SMALL),
    "any": UnrolledConfig(((1, 1, 1), (1,)), (4, 8, 8), (4, 8, 8), width=0),
}


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Three subjects, of which one has two volumes."""
    folder = tmp_path_factory.mktemp("scans")
    for seed, name in enumerate(["anna/t1.nii.gz", "anna/t2.nrrd", "ben.mha", "cleo.nii"]):
        io.write_volume(make_phantom((40, 44, 48), seed=seed), folder / name)
    return folder


@pytest.fixture(scope="session")
def cache(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    prepare_cache(Sources(scans), folder)
    return folder


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """Weights files of a tiny network of each kind; 'steady' is 'fixed' without its random stochastic depth."""
    folder = tmp_path_factory.mktemp("untrained")
    configs = {
        "fixed": replace(CONFIGS["fixed"], stochastic_depth=0.3),
        "steady": replace(CONFIGS["fixed"], stochastic_depth=0.0),
        "any": CONFIGS["any"],
    }
    for name, config in configs.items():
        torch.manual_seed(0)
        save_weights(build_model(config), folder / f"{name}.safetensors")
    return {name: str(folder / f"{name}.safetensors") for name in configs}


@pytest.fixture(scope="session")
def configs():
    return CONFIGS


@pytest.fixture(scope="session")
def distance():
    """The root mean square difference between two weights files."""

    def between(first, second):
        ours, theirs = (torch.cat([p.flatten() for p in load_model(path).parameters()]) for path in (first, second))
        return (ours - theirs).square().mean().sqrt().item()

    return between


@pytest.fixture
def plain(monkeypatch):
    """Runs without pictures and TensorBoard, which cost more than a tiny run does."""
    monkeypatch.setattr("SuperResolutionLib.training.logbook.find_spec", lambda name: None)

import os
from pathlib import Path

import pytest
from hypothesis import settings

# Test processes share the cores, and so do the workers that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans and reference files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        # A run that is green for having skipped every real scan would go unnoticed.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the folder of real scans, ../shared")
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")

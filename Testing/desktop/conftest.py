import os

import pytest

from Testing.desktop.application import VARIABLE


@pytest.fixture(scope="session", autouse=True)
def _needs_slicer():
    if not os.environ.get(VARIABLE):
        pytest.skip(f"needs the desktop application: set {VARIABLE} to Slicer's launcher")

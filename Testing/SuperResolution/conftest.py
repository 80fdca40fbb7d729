"""One application, one panel and one warm worker serve all of these tests. Each starts from an empty scene."""

import sys
from functools import cache

import pytest
import slicer

from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.worker import voxel_files
from Testing.host.application import Host
from Testing.host.user import User


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("Slicer à la"))
    host.load_module()
    return host


@pytest.fixture(scope="session")
def gui(host):
    """The package SuperResolutionGui, which can be imported only inside an application."""
    return sys.modules["SuperResolutionGui"]


@pytest.fixture(scope="session")
def panel(host):
    panel = host.open_panel()
    yield panel
    host.close_panel(panel)


@pytest.fixture
def user(host, panel):
    user = User(host, panel)
    yield user
    slicer.mrmlScene.Clear(False)
    if user.widget("pythonEdit").currentPath:
        user.type("pythonEdit", "")
    host.forget_records()
    slicer.app.userSettings().setValue("SuperResolution/Timings", "")
    assert host.take_complaints() == []
    assert list(host.temporary.iterdir()) == []


@pytest.fixture
def worker(gui):
    return gui.worker_process.shared_worker()


@cache
def _phantom():
    return make_phantom((32, 36, 28))


@pytest.fixture
def truth():
    return _phantom()


@pytest.fixture
def add_volume(user, gui):
    """Puts a library volume into the scene."""

    def add(volume, name, node_class=None):
        return slicer.util.addVolumeFromArray(volume.voxels, gui.geometry.ijk_to_ras(volume.grid), name, node_class)

    return add


@pytest.fixture
def head(user, add_volume, truth):
    """The phantom in 4 mm slices, chosen as the input: 28 x 36 x 8 voxels."""
    node = add_volume(thick_slice_scan(truth), "Head")
    user.pick("input1Selector", node)
    return node


@pytest.fixture
def sent(gui, tmp_path_factory):
    """Gives the volumes that the worker would open for these nodes, under "inputs" and "mask"."""

    def send(*volumes, mask=None):
        steps = gui.transfer.send(gui.selection.Selection(volumes, mask=mask), tmp_path_factory.mktemp("sent"))
        try:
            while True:
                next(steps)
        except StopIteration as stop:
            inputs, mask = stop.value["inputs"], stop.value.get("mask")
            return {
                "inputs": list(map(voxel_files.open_volume, inputs)),
                "mask": mask and voxel_files.open_volume(mask),
            }

    return send


@pytest.fixture
def reopen(tmp_path):
    def save_close_and_load():
        assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
        slicer.mrmlScene.Clear(False)
        assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
        return slicer.util.getNode("Head"), slicer.util.getNode("Head sharp")

    return save_close_and_load

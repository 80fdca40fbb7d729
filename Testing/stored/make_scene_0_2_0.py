"""Makes scene_0_2_0.mrb by working the panel of 60f78c7. Run it with that checkout first on PYTHONPATH."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import slicer

from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from Testing.host import scene
from Testing.host.application import Host
from Testing.host.user import User

host = Host(Path(tempfile.mkdtemp()))
host.load_module()
user = User(host, host.open_panel())
ijk_to_ras = sys.modules["SuperResolutionGui"].geometry.ijk_to_ras


def add_series(name, axis):
    scan = thick_slice_scan(make_phantom((32, 36, 28)), 4, axis)
    return slicer.util.addVolumeFromArray(scan.voxels.astype("int16"), ijk_to_ras(scan.grid), name)


user.pick("input1Selector", head := add_series("Head", 0))
user.run("applyButton")

user.pick("input3Selector", add_series("Coronal", 1))
user.pick("labelsSelector", scene.add_segmentation(head, {"Brain": slicer.util.arrayFromVolume(head) > 100}))
user.create_in("outputSelector").SetName("Merged")
user.pick("profileBox", "Box")
user.type("thicknessBox", 5)
user.run("applyButton")
user.click("compareButton")

assert slicer.mrmlScene.WriteToMRB(str(Path(sys.argv[1]).resolve()))
host.close_panel(user.panel)

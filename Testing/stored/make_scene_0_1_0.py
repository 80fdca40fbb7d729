"""Makes scene_0_1_0.mrb by working that release's panel. Run it with that release's checkout first on PYTHONPATH."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import slicer
from SuperResolutionLib.phantom import make_phantom, thick_slice_scan

from Testing.host.application import Host
from Testing.host.user import User

host = Host(Path(tempfile.mkdtemp()))
host.load_module()
user = User(host, host.open_panel())
ijk_to_ras = sys.modules["SuperResolutionGui"].geometry.ijk_to_ras


def add_series(name, axis):
    scan = thick_slice_scan(make_phantom((32, 36, 28)), 4, axis)
    return slicer.util.addVolumeFromArray(scan.voxels, ijk_to_ras(scan.grid), name)


user.pick("input1Selector", add_series("Head", 0))
user.click("adaptBox")  # the scan is too small for that, which gives the report a note
user.run("applyButton")

user.pick("input2Selector", add_series("Coronal", 1))
user.create_in("outputSelector").SetName("Merged")
user.pick("resolutionBox", "Enlarge by")
user.type("scaleBox", 1.5)
user.pick("methodBox", "INR")
user.pick("profileBox", "Box")
user.type("thicknessBox", 5)
user.run("applyButton")

assert slicer.mrmlScene.WriteToMRB(str(Path(sys.argv[1]).resolve()))
host.close_panel(user.panel)

"""The tutorials' scans in Slicer's Sample Data module. They are generated, so nothing is downloaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from . import ICON, geometry

_PLANES = ("axial", "coronal", "sagittal")


def register() -> None:
    try:
        from SampleData import SampleDataLogic
    except ImportError:  # a custom application may leave that module out
        return
    for name, planes in (("ThickSliceHead", _PLANES[:1]), ("ThreePlaneHead", _PLANES)):
        SampleDataLogic.registerCustomSampleDataSource(
            category=_("Super Resolution"),
            sampleName=name,
            uris=[],
            fileNames=[],
            thumbnailFileName=str(ICON),
            customDownloader=lambda source, planes=planes: load(planes),
        )


def load(planes: Sequence[str]) -> list[Any]:
    """A drawn head with 1 mm pixels, scanned in slices of 4 mm in each of these planes."""
    # This brings in scipy, which Slicer should not have to load at start-up.
    from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan

    head, nodes = make_phantom((128, 160, 128)), []
    for plane in planes:
        scan = thick_slice_scan(head, ratio=4, axis=_PLANES.index(plane))
        name = slicer.mrmlScene.GenerateUniqueName(f"Head {plane}")
        voxels = np.rint(scan.voxels).astype(np.int16)
        nodes.append(slicer.util.addVolumeFromArray(voxels, geometry.ijk_to_ras(scan.grid), name))
        nodes[-1].GetDisplayNode().AutoWindowLevelOff()  # which would wash out the white matter
        nodes[-1].GetDisplayNode().SetWindowLevelMinMax(0, float(head.voxels.max()))
    slicer.util.setSliceViewerLayers(nodes[0], fit=True)
    return nodes

"""Reload and Test: every method on a generated head. Nothing is downloaded, and the user's scene is left as it was."""

from __future__ import annotations

import numpy as np
import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from SuperResolutionLib.request import METHODS

from . import geometry, install
from .logic import Logic


class SelfTest(ScriptedLoadableModuleTest):
    logic_class = Logic

    def runTest(self) -> None:
        self.test_all_methods_beat_interpolation()

    def test_all_methods_beat_interpolation(self) -> None:
        # These bring in scipy, which Slicer should not have to load at start-up.
        from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
        from SuperResolutionLib.volume.resample import resample

        logic = self.logic_class()
        install.ensure_packages()
        truth = make_phantom((40, 40, 40))
        scan = thick_slice_scan(truth, ratio=4, profile="gaussian")
        interpolated = resample(scan.voxels, scan.grid, truth.grid)
        source = slicer.util.addVolumeFromArray(scan.voxels, geometry.ijk_to_ras(scan.grid), "Phantom")
        nodes = [source]
        try:
            for method in METHODS:
                self.delayDisplay(_("Enlarging the phantom with {method}").format(method=method))
                nodes.append(result := logic.process(source, method=method, profile="gaussian"))
                np.testing.assert_allclose(geometry.own_grid(result).index_to_lps, truth.grid.index_to_lps, atol=1e-4)
                error = np.linalg.norm(slicer.util.arrayFromVolume(result) - truth.voxels)
                gain = 20 * np.log10(np.linalg.norm(interpolated - truth.voxels) / error)
                self.assertGreater(gain, 0.3, f"{method} is no sharper than interpolation")
                self.delayDisplay(_("{method}: {gain:+.1f} dB against interpolation").format(method=method, gain=gain))
        finally:
            for node in nodes:
                slicer.mrmlScene.RemoveNode(node)
        self.delayDisplay(_("Test passed"))

import ast
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from SuperResolutionLib import __version__, io
from SuperResolutionLib.cli.main import main as superres
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from Testing.desktop.application import Slicer
from tools import package

_CHECKS = [
    f"{topic}.{node.name}"
    for topic in ("panel", "dicom", "scenes", "exams", "worker")
    for node in ast.parse((Path(__file__).parent / f"inside/checks/{topic}.py").read_text(encoding="utf-8")).body
    if isinstance(node, ast.FunctionDef) and node.name[0] != "_"
]


@pytest.fixture(scope="class")
def application(tmp_path_factory):
    with Slicer(tmp_path_factory.mktemp("Slicer à la")) as application:
        yield application
        application.quit()


class TestInOneApplication:
    @pytest.mark.parametrize("name", _CHECKS)
    def test(self, application, tmp_path, name):
        application.call(f"checks.{name}", folder=tmp_path)

    @pytest.mark.parametrize("exact", [False, True], ids=["by default", "in float32"])
    def test_the_real_tilted_ct_comes_out_as_on_the_command_line(self, application, shared, tmp_path, exact):
        """In bfloat16, another number of threads or a last digit of the geometry moves single voxels by several HU."""
        with zipfile.ZipFile(series := shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip") as archive:
            archive.extractall(tmp_path / "series")
        job = {"folder": tmp_path / "series", "spacing_k": 2, "output": tmp_path / "panel.nrrd", "exact": exact}
        application.call("steps.enlarge_dicom", **job)
        ours = io.read_volume(tmp_path / "panel.nrrd")
        spacing = ",".join(map(str, io.open_source(series).frames[0].grid.spacing_ijk[:2])) + ",2"
        words = ["run", str(series), "-o", str(tmp_path / "command.nrrd"), "--spacing", spacing, *["--exact"] * exact]
        assert superres(words) == 0
        theirs = io.read_volume(tmp_path / "command.nrrd")
        np.testing.assert_allclose(ours.grid.corners_lps(), theirs.grid.corners_lps(), atol=0.01)
        difference = ours.voxels.astype(np.float32) - theirs.voxels
        assert not ours.grid.is_sheared and np.sqrt(np.mean(difference**2)) < 1
        assert not exact or np.abs(difference).max() <= 1

    def test_a_saved_transform_takes_its_series_onto_the_merge(self, application, tmp_path):
        axial, coronal = (thick_slice_scan(make_phantom((64, 72, 56)), 3, axis) for axis in (0, 1))
        motion = np.eye(4)
        motion[:3, :3], motion[:3, 3] = Rotation.from_euler("xz", (4, -6), degrees=True).as_matrix(), (3, -2, 4)
        paths = [tmp_path / "axial.nrrd", tmp_path / "coronal.nrrd"]
        io.write_volume(axial, paths[0])
        io.write_volume(replace(coronal, grid=coronal.grid.moved(motion)), paths[1])
        assert superres(["run", *map(str, paths), "-o", str(tmp_path / "merged.nrrd"), "--transforms"]) == 0
        transform, output = tmp_path / "merged_transforms/input2.tfm", tmp_path / "hardened.nrrd"
        application.call("steps.harden", volume=paths[1], transform=transform, output=output)
        np.testing.assert_allclose(io.read_volume(output).grid.corners_lps(), coronal.grid.corners_lps(), atol=0.5)


def test_a_restart_finds_no_compare_no_emptied_python_and_the_views_as_saved(tmp_path):
    with Slicer(tmp_path / "first") as application:
        layout = application.call("steps.leave_traces", scene_path=tmp_path / "scene.mrb")
        application.quit()
    with Slicer(tmp_path / "second", is_restart=True) as application:
        found = application.call("steps.find_traces", scene_path=tmp_path / "scene.mrb")
        application.quit()
    assert found == {"layout": layout, "python": "", "shown": "Head", "result": "Head sharp"}


def test_the_archive_installs_with_its_version_and_works(tmp_path):
    archive = package.write_archive(package.ROOT, tmp_path, list(package.SLICER_VERSIONS))
    with Slicer(tmp_path / "first", with_checkout=False) as application:
        application.call("steps.install", archive=archive, folder=tmp_path / "extensions")
        application.quit()
    with Slicer(tmp_path / "second", is_restart=True, with_checkout=False) as application:
        found = application.call("steps.use_installed")
        application.quit()
    assert Path(found.pop("library")).is_relative_to(tmp_path / "extensions")
    assert found == {"version": __version__, "size": [28, 36, 32]}

import shutil
import subprocess
import sys

import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from Testing.io.samples import axial_series, random_volume

NAMES = ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.ome.zarr", "a/"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("ending", ["full disk", "kill"])
def test_a_write_that_ends_midway_leaves_the_old_file(tmp_path, ending):
    old = random_volume()
    paths = [f"{tmp_path}/{name}" for name in NAMES]
    for path in paths:
        io.write_volume(old, path)
    script = """if True:
        import os, resource, signal, sys
        import nibabel, pydicom, SimpleITK, tifffile, ome_zarr_models.v05.image
        from SuperResolutionLib import io
        from Testing.io.samples import random_volume
        for path in sys.argv[2:]:
            if not os.fork():
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[1] == "kill" else signal.SIG_IGN)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
                try:
                    io.write_volume(random_volume((4, 128, 128)), path, overwrite=True)
                except OSError:
                    os._exit(7)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    command = [sys.executable, "-B", "-c", script, ending, *paths]
    done = subprocess.run(command, capture_output=True, text=True, cwd=__file__.rpartition("Testing")[0])
    assert done.stdout.split() == ["-25" if ending == "kill" else "7"] * len(paths), done.stderr
    for path in paths:
        np.testing.assert_array_equal(io.read_volume(path).voxels, old.voxels)
    assert len(io.find_volumes(tmp_path) if ending == "kill" else list(tmp_path.iterdir())) == len(paths)


@pytest.mark.parametrize("name", NAMES)
def test_replacing_needs_overwrite(tmp_path, name):
    path, new = f"{tmp_path}/{name}", random_volume((3, 4, 5))
    io.write_volume(random_volume(), path)
    with pytest.raises(SuperResolutionError, match="--overwrite"):
        io.write_volume(new, path)
    io.write_volume(new, path, overwrite=True)
    np.testing.assert_array_equal(io.read_volume(path).voxels, new.voxels)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", ["scans/", "scans.zarr"])
def test_overwrite_never_replaces_a_folder_of_other_files(tmp_path, name):
    folder = axial_series(tmp_path / name, random_volume().voxels)
    with pytest.raises(SuperResolutionError, match="holds other files"):
        io.write_volume(random_volume(), f"{tmp_path}/{name}", overwrite=True)
    assert len(list(folder.iterdir())) == 5


def test_an_input_is_recognised_under_any_name(tmp_path):
    io.write_volume(random_volume(), tmp_path / "a.nrrd")
    io.write_volume(random_volume(), f"{tmp_path}/series/")
    (tmp_path / "hard.nrrd").hardlink_to(tmp_path / "a.nrrd")
    pairs = [("a.nrrd", name) for name in ("series/../a.nrrd", "hard.nrrd")]
    if sys.platform != "win32":  # where a symbolic link takes a privilege
        (tmp_path / "soft.nrrd").symlink_to("a.nrrd")
        pairs.append(("a.nrrd", "soft.nrrd"))
    for source, output in [*pairs, ("series", "series/"), ("series/superres-000001.dcm", "series/")]:
        with pytest.raises(SuperResolutionError, match="an input"):
            io.check_destination(f"{tmp_path}/{output}", inputs=[tmp_path / source], overwrite=True)


def test_free_disk_is_checked_first(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(SuperResolutionError, match="of disk"):
        io.write_volume(random_volume(), tmp_path / "new/a.nrrd")
    assert not list(tmp_path.iterdir())

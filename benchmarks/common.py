"""What several benchmarks share: timing a whole process, and generated scans of any size."""

import io
import subprocess
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

GIB = 2**30
ROOT = Path(__file__).resolve().parents[1]
HEAD = (160, 224, 192)


def checked_out(commit, folder):
    """A folder that holds that commit; `commit` may be such a folder already."""
    if Path(commit).is_dir():
        return Path(commit).resolve()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def measure(command, **options):
    """Wall seconds, processor seconds and peak bytes."""
    started, before, peak = time.perf_counter(), psutil.Process().cpu_times(), 0
    process = psutil.Popen(command, **options)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = psutil.Process().cpu_times()
    return time.perf_counter() - started, sum(after[2:4]) - sum(before[2:4]), peak


def heads(shape, spacing=1.0):
    """Generated heads side by side, in int16 and with noise, so that no part is empty enough to be skipped."""
    head = make_phantom((80, 96, 88)).voxels
    voxels = np.pad(head, [(0, max(size - had, 0)) for size, had in zip(shape, head.shape, strict=True)], "symmetric")
    voxels = voxels[: shape[0], : shape[1], : shape[2]] + 10 * np.random.default_rng(0).standard_normal(shape, "f4")
    return Volume(voxels.astype(np.int16), Grid.axis_aligned(shape, spacing))


def thick_heads(shape, ratio, axis=0, spacing=1.0):
    """The scan whose isotropic result has `shape`."""
    scan = thick_slice_scan(heads(shape, spacing), ratio, axis)
    return Volume(scan.voxels.astype(np.int16), scan.grid)


def head():
    """1 mm pixels and 4 mm slices."""
    return thick_heads(HEAD, 4)


def three_heads():
    return [thick_heads(HEAD, 4, axis) for axis in range(3)]


def moving_stacks(edge=120):
    import fusion  # brings torch, which the panel's benchmark must not have

    return fusion.simulate(make_phantom((edge,) * 3), edge, 1.0, edge // 4, moving=True)


def clinical_ct():
    """512 x 512 x 30, with 0.45 mm pixels and 5 mm slices."""
    return thick_heads((333, 512, 512), 5 / 0.45, spacing=0.45)


def large_ct():
    """512 x 512 x 60, with 1 mm pixels and 5 mm slices."""
    return thick_heads((300, 512, 512), 5)

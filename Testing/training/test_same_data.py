"""Resuming notices other data, a cache loses nothing that it cannot make again, and a full disk is called one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.training.preparation import Sources, prepare_cache

pytestmark = pytest.mark.usefixtures("plain")
FINE = make_phantom((32, 32, 32))


@pytest.fixture
def train(tmp_path, monkeypatch, untrained):
    """In a folder with fine/a.nhdr, whose voxels are in fine/voxels.bin, and its partner coarse/a.nii."""
    monkeypatch.chdir(tmp_path)
    io.write_volume(thick_slice_scan(FINE, 2), "coarse/a.nii")
    io.write_volume(FINE, "a.nrrd")
    Path("fine").mkdir()
    header, _, voxels = Path("a.nrrd").read_bytes().partition(b"\n\n")
    Path("fine/a.nhdr").write_bytes(header + b"\ndata file: voxels.bin\n")
    Path("fine/voxels.bin").write_bytes(voxels)
    options = ["-o", "run", "--resume", "--batch-size=1", "--weights", untrained["any"]]
    return lambda line: main(["train", *line.split(), *options])


def cached():
    return {path: path.read_bytes() for path in Path("run/cache").glob("*.npy")}


def change_the_voxels():
    np.fromfile("fine/voxels.bin", FINE.voxels.dtype)[::-1].tofile("fine/voxels.bin")
    os.utime("fine/voxels.bin", (1, 1))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fine --coarse coarse", "fine"),
        ("fine", "fine --coarse coarse"),
        ("fine --input-spacing 2", "fine"),
        ("fine --cache-gb 0.00006", "fine"),
        ("fine", "coarse"),
        ("fine", "changed"),
        ("fine --coarse coarse", "fine --prepare-only"),
    ],
)
def test_other_data_is_refused_and_the_run_can_still_go_on(train, capsys, first, second):
    assert train(f"{first} --steps 1") == 0
    before = cached()
    if second == "changed":
        change_the_voxels()
    assert train(f"{second.replace('changed', 'fine')} --steps 2") == 1
    assert "was started on other" in capsys.readouterr().err
    assert cached().items() >= before.items()
    assert train("run/cache --steps 2") == 0


def test_the_same_data_is_recognised_after_a_copy(train):
    assert train("fine --steps 1") == 0
    shutil.copytree("fine", "moved", copy_function=shutil.copyfile)
    os.utime("moved/a.nhdr", (1, 1))
    assert train("moved --steps 2") == 0


def test_a_cache_follows_the_voxels_behind_an_unchanged_header(train):
    before = prepare_cache(Sources(Path("fine")), Path("cache"))[0].fine.voxels[:]
    change_the_voxels()
    after = prepare_cache(Sources(Path("fine")), Path("cache"))[0].fine.voxels[:]
    np.testing.assert_allclose(after, before[::-1, ::-1, ::-1], atol=0.01)
    assert np.abs(after - before).max() > 0.1


def test_a_cache_keeps_what_came_from_other_folders_or_from_a_file_now_broken(train):
    cache = Path("run/cache")
    prepare_cache(Sources(Path("fine"), Path("coarse")), cache)
    prepare_cache(Sources(Path("fine")), cache)
    both = cached()
    assert len([path for path in both if ".coarse" in path.name]) == 1
    Path("fine/voxels.bin").write_bytes(b"lost")
    with pytest.raises(SuperResolutionError, match="cut short"):
        prepare_cache(Sources(Path("fine")), cache)
    assert cached() == both and open_cache(cache)[0].coarse is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize(("limit", "file"), [(30_000, ".fine.npy"), (100_000, "checkpoint.pt"), (1200, "")])
def test_a_full_disk_is_named_in_one_line(train, cache, untrained, limit, file):
    script = f"""if True:
        import resource, sys
        sys.path.insert(0, {str(Path(__file__).resolve().parents[2])!r})
        from SuperResolutionLib.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        sys.exit(main(sys.argv[1:]))
    """
    data, steps = ("fine", 1) if file else (cache, 12)  # with nothing else to write, TensorBoard's thread fails first
    words = ["train", data, "-o", "run", f"--steps={steps}", "--batch-size=1", "--weights", untrained["any"]]
    done = subprocess.run([sys.executable, "-B", "-c", script, *words], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, file in line, "the disk is full" in line, "remove" in line) == (1, True, True, False)

"""Whatever is written over time has one writer, and a dead one is in nobody's way."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.mtvnet.unrolled.config import UnrolledConfig
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.runtime import locks
from SuperResolutionLib.training import cache_index

PAUSED = """if True:
    import importlib, sys
    from SuperResolutionLib.cli.main import main
    def pause(*given, **named):
        print("paused", flush=True)
        sys.stdin.read()
    module, _, names = sys.argv[1].partition(":")
    owner, _, name = names.rpartition(".")
    module = importlib.import_module("SuperResolutionLib." + module)
    setattr(getattr(module, owner) if owner else module, name, pause)
    main(sys.argv[2:])
"""
TRAIN = "train scans --weights n.safetensors --steps 1 --batch-size 1 --scale 2"
RUN = "run --weights n.safetensors --scale 1.5 -q"


@contextmanager
def paused_at(place, line):
    """Another process that has come as far as a function, and is killed there."""
    command = [sys.executable, "-c", PAUSED, place, *line.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "paused\n" in process.stdout
            yield
        finally:
            # On Windows, a virtual environment's python.exe is a launcher, and its child holds the locks.
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in reversed(family):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            psutil.wait_procs(family)


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).resolve().parents[1]))
    monkeypatch.setattr(cache_index, "_WAIT_SECONDS", 0)
    monkeypatch.setattr("SuperResolutionLib.training.logbook.find_spec", lambda name: None)
    save_weights(build_model(UnrolledConfig(((1,),), (4, 4, 4), (4, 4, 4), width=0)), "n.safetensors")
    for seed, name in enumerate("ab"):
        io.write_volume(make_phantom((16, 16, 16), seed=seed), f"scans/{name}.nii")


@pytest.mark.parametrize(
    ("place", "first", "second"),
    [
        (
            "io.zarr.workspace:Workspace.with_random_access",
            f"{RUN} scans/a.nii -o o.zarr",
            f"{RUN} scans/b.nii -o scans/../o.zarr --overwrite",
        ),
        ("io.writing:write_nrrd", f"{RUN} scans/a.nii -o o.nrrd", f"{RUN} scans/b.nii -o o.nrrd"),
        ("cli.cohort:Cohort._enlarge", f"{RUN} --each scans -o out", f"{RUN} --each scans -o out"),
        ("training.loop:Trainer._learn", f"{TRAIN} -o run", f"{TRAIN} -o run --resume"),
        ("training.preparation:_make_entry", f"{TRAIN} -o one --cache c", f"{TRAIN} -o two --cache c"),
    ],
    ids=["blocks", "file", "cohort", "training", "cache"],
)
def test_a_second_writer_is_refused_until_the_first_is_dead(place, first, second, capsys):
    with paused_at(place, first):
        before = sorted(Path().rglob("*"))
        assert main(second.split()) == 1
        assert "another command is writing" in capsys.readouterr().err
        assert sorted(Path().rglob("*")) == before
    assert main(second.split()) == 0


def test_a_cache_keeps_what_another_run_is_reading():
    def prepared():
        assert main(f"{TRAIN} -o other --cache c --prepare-only".split()) == 0
        return len(list(Path("c").glob("*.fine.npy")))

    with paused_at("training.loop:Trainer._learn", f"{TRAIN} -o run --cache c"):
        Path("scans/b.nii").unlink()
        assert prepared() == 2
    assert prepared() == 1


def test_a_lock_can_be_taken_twice_by_its_owner_and_leaves_nothing():
    with locks.claimed("new/folder/a.nii"):
        with locks.claimed("new/folder/a.nii"):
            pass
        assert len(list(Path("new/folder").iterdir())) == 1
    assert not Path("new").exists()

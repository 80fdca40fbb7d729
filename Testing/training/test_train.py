import csv
import math
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.training.cube_examples import CubeExamples
from SuperResolutionLib.training.preparation import Sources
from SuperResolutionLib.training.train import train

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.usefixtures("plain")


@pytest.fixture
def learn(cache, untrained):
    def run(folder, network="steady", device="cpu", resume=False, progress=lambda *_: None, **fields):
        fields = {"weights": untrained[network], "precision": "float32", "learning_rate": 2e-3} | fields
        train(Sources(cache), folder, fields, device=device, resume=resume, progress=progress, say=lambda _: None)
        return folder / "model.safetensors"

    return run


def log_of(folder):
    with (folder / "log.csv").open() as file:
        return list(csv.DictReader(file))


def interrupt_after(share):
    def progress(fraction, stage):
        if fraction > share:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_network_learns(learn, tmp_path, device):
    learn(tmp_path / "before", device=device, steps=1, batch_size=2, learning_rate=1e-12)
    learn(tmp_path / "after", device=device, steps=40, batch_size=2, learning_rate=0.01, precision="auto")
    before, after = (float(log_of(tmp_path / name)[-1]["validation_gain_db"]) for name in ("before", "after"))
    assert after > before + 3  # under half the squared error, on the same held-out examples


@pytest.mark.parametrize(("rate", "is_worse"), [(1e-12, False), (0.3, True)])
def test_fine_tuning_that_ends_below_its_start_says_so_even_if_resumed(cache, untrained, tmp_path, rate, is_worse):
    fields = {"weights": untrained["any"], "steps": 2, "batch_size": 1, "checkpoint_steps": 1, "learning_rate": rate}
    said = []
    with pytest.raises(KeyboardInterrupt):
        train(Sources(cache), tmp_path, fields, progress=interrupt_after(0), say=said.append)
    train(Sources(cache), tmp_path, {}, resume=True, say=said.append)
    start, *_, end = (sentence.split()[2] for sentence in said if sentence.startswith("Step"))
    assert (float(end) < float(start)) == is_worse
    assert (f"below its start: {end} dB on validation, against {start} dB" in said[-1]) == is_worse
    assert said[-1].startswith("Wrote") != is_worse


def test_a_viewer_that_holds_the_picture_does_not_end_the_training(learn, tmp_path, monkeypatch):
    monkeypatch.setattr("SuperResolutionLib.training.logbook.find_spec", lambda name: name == "matplotlib")
    learn(tmp_path, steps=1, batch_size=1)
    with (tmp_path / "progress.png").open("rb"):
        learn(tmp_path, resume=True, steps=2)
    assert len(log_of(tmp_path)) == 2


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(learn, cache, untrained, distance, tmp_path):
    fields = {"steps": 24, "batch_size": 2, "checkpoint_steps": 6, "precision": "auto", "learning_rate": 0.002}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    words = [str(cache), "-o", str(tmp_path / "killed"), "--weights", untrained["fixed"], "--device=cpu", *options]
    with subprocess.Popen([sys.executable, ROOT / "train.py", *words], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoint.pt").exists():
            time.sleep(0.005)
        process.kill()
    assert len(log_of(tmp_path / "killed")) < 24
    assert main(["train", *words, "--resume"]) == 0

    unbroken = learn(tmp_path / "unbroken", "fixed", **fields)
    assert distance(unbroken, tmp_path / "killed" / "model.safetensors") == 0 < distance(unbroken, untrained["fixed"])
    assert [row["loss"] for row in log_of(tmp_path / "killed")] == [row["loss"] for row in log_of(unbroken.parent)]


def test_the_any_ratio_network_resumes_exactly_too(learn, untrained, distance, tmp_path):
    fields = {"steps": 4, "batch_size": 2, "checkpoint_steps": 2, "precision": "auto", "scale": 2}
    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path / "broken", "any", progress=interrupt_after(0.6), **fields)
    resumed = learn(tmp_path / "broken", "any", resume=True, **fields)
    assert distance(resumed, learn(tmp_path / "unbroken", "any", **fields)) == 0 < distance(resumed, untrained["any"])
    assert [row["step"] for row in log_of(resumed.parent)] == ["1", "2", "3", "4"]


def test_a_run_stopped_before_its_first_checkpoint_or_last_weights_resumes(learn, distance, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path, steps=2, progress=interrupt_after(0))
    finished = learn(tmp_path, resume=True).rename(tmp_path / "finished.safetensors")
    assert distance(learn(tmp_path, resume=True), finished) == 0
    assert len(log_of(tmp_path)) == 2


def test_sharing_out_a_batch_changes_nothing(learn, cache, untrained, distance, tmp_path):
    alone = learn(tmp_path / "alone", steps=3, batch_size=5)
    tolerance = 0.01 * distance(alone, untrained["steady"])
    frugal = learn(tmp_path / "frugal", steps=3, batch_size=5, accumulate=2, gradient_checkpointing=True)
    assert distance(alone, frugal) < tolerance

    if sys.platform == "win32":
        pytest.skip("torchrun asks for libuv, which torch's build for Windows lacks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = ["--steps=3", "--batch-size=5", "--accumulate=2", "--precision=float32", "--learning-rate=2e-3"]
    options += ["--device=cpu"]
    words = [ROOT / "train.py", cache, "-o", tmp_path / "group", "--weights", untrained["steady"], *options]
    done = subprocess.run([*torchrun, *words], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("in 2 processes") == 1
    assert distance(alone, tmp_path / "group" / "model.safetensors") < tolerance
    losses = [[float(row["loss"]) for row in log_of(tmp_path / name)] for name in ("alone", "group")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_time_spent_before_a_stop_counts_towards_the_minutes(learn, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path, minutes=60, checkpoint_steps=1, batch_size=1, progress=interrupt_after(0))
    spent = torch.load(tmp_path / "checkpoint.pt")["standing"]["seconds"]
    learn(tmp_path, resume=True, minutes=spent * (1 + 1e-6) / 60)
    first, last = log_of(tmp_path)
    assert float(last["learning_rate"]) == float(first["learning_rate"]) / 16


def test_a_loss_that_is_not_finite_never_reaches_the_weights(learn, distance, tmp_path, monkeypatch):
    clean = CubeExamples.batch

    def spoilt(self, step, indices, batch_size):
        batch = clean(self, step, indices, batch_size)
        return replace(batch, cubes=batch.cubes * math.nan) if step >= 2 and self._seed == 0 else batch

    fields = {"steps": 1000, "batch_size": 1, "checkpoint_steps": 2}
    with pytest.raises(KeyboardInterrupt):
        learn(tmp_path, progress=interrupt_after(0.0015), **fields)
    good = (tmp_path / "model.safetensors").rename(tmp_path / "good.safetensors")
    monkeypatch.setattr(CubeExamples, "batch", spoilt)
    with pytest.raises(SuperResolutionError, match="diverged"):
        learn(tmp_path, resume=True, checkpoint_steps=20)
    assert distance(good, tmp_path / "model.safetensors") == 0


def test_weights_that_have_blown_up_are_not_saved(learn, tmp_path):
    with pytest.raises(SuperResolutionError, match="lower learning rate"):
        learn(tmp_path, steps=3, checkpoint_steps=1, learning_rate=1e30)
    assert not (tmp_path / "model.safetensors").exists()


def test_an_authors_checkpoint_can_be_fine_tuned(learn, shared, distance, tmp_path):
    source = shared / "reference" / "mtvnet-parity" / "l1_x3" / "100_G.h5"
    tuned = learn(tmp_path, weights=str(source), steps=1, batch_size=1, learning_rate=1e-4)
    assert 0 < distance(tuned, source) <= 1e-4
    assert (load_model(source).info.grid, load_model(tuned).info.grid) == ("corners", "centres")


def test_earlier_work_is_neither_replaced_nor_sent_another_way(learn, scans, tmp_path):
    weights = learn(tmp_path, steps=1, description="knees")
    before = weights.read_bytes()
    assert load_model(weights).info.training == "knees"
    with pytest.raises(SuperResolutionError, match="add --resume"):
        learn(tmp_path, steps=1)
    with pytest.raises(SuperResolutionError, match="started with batch_size = 4, not 2"):
        learn(tmp_path, resume=True, batch_size=2)
    with pytest.raises(SuperResolutionError, match="other volumes"):
        train(Sources(scans / "anna"), tmp_path, {"steps": 2}, resume=True)
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(SuperResolutionError, match="is missing"):
        learn(tmp_path, resume=True)
    (tmp_path / "run.json").unlink()
    with pytest.raises(SuperResolutionError, match="would replace"):
        learn(tmp_path, resume=True)
    assert weights.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--preset L1 --scale 2.5", "2, 3 or 4 times"),
        ("--batch-size 2 --accumulate 3", "raise the batch size"),
        ("--weights nowhere.safetensors", "no such file"),
        ("--cache-gb 0", "positive"),
    ],
)
def test_the_command_refuses_in_one_line_and_leaves_nothing(scans, tmp_path, capsys, options, complaint):
    assert main(["train", str(scans), "-o", str(tmp_path / "run"), *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert not (tmp_path / "run").exists()

"""Every kind of job through the command line, Python and the panel, on a small and a large generated input.

    python benchmarks/jobs.py [--beside COMMIT] [--only REGEX] [--repeats 1]

Each is a whole process, and the best of the repeats. With --beside, that commit takes turns with this one; it has no
figures for a job that it refuses. The panel runs in the test host and is timed from the click on, with its worker's
start, and its memory includes the host's. "Forecast" is what the panel shows before Apply.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import common
import fusion
import numpy as np
from common import GIB, ROOT, heads, moving_stacks, thick_heads

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.networks.loading import build_model
from SuperResolutionLib.networks.mtvnet.config import preset
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.labels import Segmentation

SIZES = {"small": (88, 104, 96), "large": (176, 208, 184)}
"""Of the result, in voxels of 1 mm."""
INTERFACES = ("command", "python", "panel")


@dataclass
class Job:
    scans: object
    """What makes them, from the result's shape."""
    fields: dict = field(default_factory=dict)
    """Of the request."""
    others: dict = field(default_factory=dict)
    """Options that name a file, and what makes it from that shape."""
    words: tuple = ()
    """A job with more words than its fields give exists on the command line only."""
    ending: str = ".nrrd"
    is_cohort: bool = False
    sizes: dict = field(default_factory=lambda: SIZES)


def thick(shape):
    return [thick_heads(shape, 4)]


def coarse(scale):
    return lambda shape: [heads(tuple(size // scale for size in shape))]


def twelve_stacks(shape):
    edge = min(shape) * 3 // 4
    return fusion.simulate(make_phantom((edge,) * 3), edge, 1.0, edge // 4, count=12)


def other_contrast(shape):
    fine = heads(shape)
    return replace(fine, voxels=np.abs(fine.voxels - 400))


def labels(shape):
    scan = thick_heads(shape, 4)
    return replace(scan, voxels=np.digitize(scan.voxels, [200, 500, 800]).astype(np.uint8))


JOBS = {
    "head": Job(lambda _: [common.head()], sizes={"": None}),
    "large CT": Job(lambda _: [common.large_ct()], sizes={"": None}),
    "large CT, DICOM": Job(lambda _: [common.large_ct()], words=("-q",), ending="/", sizes={"": None}),
    "clinical CT": Job(lambda _: [common.clinical_ct()], sizes={"": None}),
    "thick": Job(thick),
    "exact": Job(thick, {"exact": True}),
    "x2": Job(coarse(2), {"scale": 2}),
    "x4": Job(coarse(4), {"scale": 4}),
    "edge": Job(thick, {"method": "edge"}),
    "INR": Job(thick, {"method": "inr"}),
    "own weights": Job(
        coarse(4),
        {"scale": 2},
        {"weights": lambda _: build_model(preset("L1", 2))},
        sizes={"small": (128,) * 3, "large": (192,) * 3},
    ),
    "merge": Job(lambda shape: [thick_heads(shape, 4, axis) for axis in range(3)]),
    "moving slices": Job(lambda shape: moving_stacks(min(shape))),
    "twelve stacks": Job(twelve_stacks),
    "guide": Job(thick, others={"guide": other_contrast}),
    "two contrasts": Job(
        thick, {"sharpen_guides": True}, {"guide": lambda shape: thick_slice_scan(other_contrast(shape), 4, 2)}
    ),
    "labels": Job(thick, others={"labels": labels}),
    "uncertainty": Job(thick, {"uncertainty": True}),
    "report": Job(thick, words=("--report",)),
    "DICOM dump": Job(lambda shape: thick(shape) * 3, words=("--each",), ending="/", is_cohort=True),
    "OME-Zarr": Job(thick, words=("-q",), ending=".ome.zarr"),
}


def prepared(job, shape, folder):
    """What one_job.py needs to know, and the forecast in seconds."""
    scans, others = job.scans(shape), {name: make(shape) for name, make in job.others.items()}
    inputs, files = [f"{folder}/in/{number}{job.ending}" for number in range(len(scans))], {}
    Path(folder, "in").mkdir()
    for scan, path in zip(scans, inputs, strict=True):
        io.write_volume(scan, path)
    for name, other in others.items():
        files[name] = f"{folder}/{name}.{'safetensors' if name == 'weights' else 'nrrd'}"
        (save_weights if name == "weights" else io.write_volume)(other, files[name])
    if job.is_cohort:
        return {"inputs": [f"{folder}/in"], "fields": {}}, np.nan
    guides = [others["guide"]] if "guide" in others else []
    drawn = [Segmentation((others["labels"],))] if "labels" in others else []
    plan = plan_for(Inputs.of(*scans, guides=guides, labels=drawn), Request(**job.fields, weights=files.get("weights")))
    return {"inputs": inputs, "fields": job.fields | files}, plan.seconds()


def measured(tree, interface, job, order):
    """Seconds and peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        order = order | {"output": f"{folder}/out{job.ending}"}
        if interface == "command":
            options = (f"--{name.replace('_', '-')}" + f"={v}" * (v is not True) for name, v in order["fields"].items())
            words = ["-m", "SuperResolutionLib.cli", "run", *order["inputs"], "-o", order["output"], *options]
        else:
            words = [Path(__file__).with_name("one_job.py"), interface, json.dumps(order)]
        quiet = subprocess.DEVNULL
        path = os.pathsep.join([str(tree), os.environ.get("PYTHONPATH", "")])
        options = {"cwd": tree, "env": os.environ | {"PYTHONPATH": path}, "stdout": quiet, "stderr": quiet}
        try:
            seconds, _, peak = common.measure([sys.executable, *words, *job.words], **options)
        except subprocess.CalledProcessError:
            if tree == ROOT:
                raise
            return np.nan, np.nan
        return float(Path(order["output"]).read_text()) if interface == "panel" else seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--beside")
    parser.add_argument("--only", default="", help="rows whose 'job size interface' matches this")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    columns = [
        "forecast",
        "seconds",
        "GiB",
        *["then, s", "then, GiB", "time ratio", "GiB ratio"] * bool(arguments.beside),
    ]
    print(f"{'job':22}{'through':8}", *(f"{column:>10}" for column in columns))
    with tempfile.TemporaryDirectory() as earlier:
        trees = [ROOT, common.checked_out(arguments.beside, Path(earlier))] if arguments.beside else [ROOT]
        for tree in trees:  # as an installation does
            subprocess.run(
                [sys.executable, "-m", "compileall", "-q", "SuperResolutionLib", "SuperResolution"], cwd=tree
            )
        rows = (
            (f"{name} {size}".strip(), job, shape) for name, job in JOBS.items() for size, shape in job.sizes.items()
        )
        for name, job, shape in rows:
            offered = INTERFACES[:1] if job.words else INTERFACES
            if not (interfaces := [each for each in offered if re.search(arguments.only, f"{name} {each}")]):
                continue
            with tempfile.TemporaryDirectory() as folder:
                order, forecast = prepared(job, shape, folder)
                for interface in interfaces:
                    runs = [[measured(tree, interface, job, order) for tree in trees] for _ in range(arguments.repeats)]
                    now, *then = np.min(runs, axis=0) / (1, GIB)
                    figures = [forecast, *now, *(figure for each in then for figure in (*each, *now / each))]
                    print(f"{name:22}{interface:8}", *(f"{figure:10.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()

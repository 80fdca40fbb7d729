"""Every job through every interface that offers it, as a whole process, on a small and a large generated input.

    python benchmarks/jobs.py [--only TEXT]

Times are split at the stages that a job reports. "Start-up" includes importing torch, and for the panel its worker's
start. "Other" is the calibration before the solver. The panel runs in the test host
and is timed from the click on, so its reading and writing are the voxels' way to the worker and back; its memory
includes the host's. "Estimate" is what the panel shows before Apply.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

from common import GIB, clinical_ct, heads, large_ct, measure, thick_heads
from release import labels_of_head, moving_stacks, other_contrast, plan_of, thick_contrast, twelve_stacks

from SuperResolutionLib import io

ALL = ("command", "python", "panel")
PARTS = ("start-up", "reading", "computing", "other", "writing")
STAGES = {
    "Start": "start-up",
    "Starting Python": "start-up",
    "Reading": "reading",
    "Handing over the voxels": "reading",
}
STAGES |= {"Preparing": "other", "Finishing": "other", "Writing": "writing", "Loading the result": "writing"}
SMALL, HEAD = (96, 112, 96), (160, 224, 192)


def stacks(shape):
    return [thick_heads(shape, 4, axis) for axis in range(3)]


# name: interfaces, inputs, fields of the request, and the endings of the input and the output.
# A field of None names the last input.
JOBS = {
    "thick small": (ALL, lambda: [thick_heads(SMALL, 4)], {}, ".nrrd", ".nrrd"),
    "thick head": (ALL[:1], lambda: [thick_heads(HEAD, 4)], {}, ".nii.gz", ".nii.gz"),
    "thick large": (ALL, lambda: [large_ct()], {}, ".nrrd", ".nrrd"),
    "clinical": (ALL, lambda: [clinical_ct()], {}, ".nrrd", ".nrrd"),
    "moving": (ALL, moving_stacks, {}, ".nrrd", ".nrrd"),
    "guide small": (ALL, lambda: [thick_heads(SMALL, 4), other_contrast(SMALL)], {"guide": None}, ".nrrd", ".nrrd"),
    "guide head": (ALL, lambda: [thick_heads(HEAD, 4), other_contrast(HEAD)], {"guide": None}, ".nrrd", ".nrrd"),
    "labels head": (ALL[::2], lambda: [thick_heads(HEAD, 4), labels_of_head()], {"labels": None}, ".nrrd", ".nrrd"),
    "twelve stacks": (ALL, twelve_stacks, {}, ".nrrd", ".nrrd"),
    "contrasts head": (ALL, lambda: [thick_heads(HEAD, 4), thick_contrast(2)()], {"guide": None}, ".nrrd", ".nrrd"),
    "edge head": (ALL[:1], lambda: [thick_heads(HEAD, 4)], {"method": "edge"}, ".nrrd", ".nrrd"),
    "inr small": (ALL, lambda: [thick_heads(SMALL, 4)], {"method": "inr"}, ".nrrd", ".nrrd"),
    "inr head": (ALL[:1], lambda: [thick_heads(HEAD, 4)], {"method": "inr"}, ".nrrd", ".nrrd"),
    "x2 small": (ALL, lambda: [heads((48, 56, 48))], {"scale": 2}, ".nrrd", ".nrrd"),
    "x2 large": (ALL, lambda: [heads((144,) * 3)], {"scale": 2}, ".nrrd", ".nrrd"),
    "x4 small": (ALL, lambda: [heads((24, 28, 24))], {"scale": 4}, ".nrrd", ".nrrd"),
    "x4 large": (ALL, lambda: [heads((72,) * 3)], {"scale": 4}, ".nrrd", ".nrrd"),
    "fusion small": (ALL, lambda: stacks(SMALL), {}, ".nrrd", ".nrrd"),
    "fusion head": (ALL, lambda: stacks(HEAD), {}, ".nrrd", ".nrrd"),
    "preview small": (["preview"], lambda: [thick_heads(SMALL, 4)], {}, ".nrrd", ""),
    "preview large": (["preview"], lambda: [large_ct()], {}, ".nrrd", ""),
    "adapt small": (ALL, lambda: [thick_heads(SMALL, 4)], {"adapt_minutes": 0.1}, ".nrrd", ".nrrd"),
    "adapt head": (ALL[:1], lambda: [thick_heads(HEAD, 4)], {"adapt_minutes": 0.1}, ".nrrd", ".nrrd"),
    "DICOM small": (ALL[:1], lambda: [thick_heads(SMALL, 4)], {}, "/", "/"),
    "DICOM large": (ALL[:1], lambda: [large_ct()], {}, "/", "/"),
    "OME-Zarr small": (ALL[:1], lambda: [heads((48, 56, 48))], {"scale": 2}, ".ome.zarr", ".ome.zarr"),
    "OME-Zarr large": (ALL[:1], lambda: [heads((144,) * 3)], {"scale": 2}, ".ome.zarr", ".ome.zarr"),
    "train small": (["train"], lambda: [heads(SMALL)], {"steps": 10}, ".nrrd", ""),
    "train head": (["train"], lambda: [heads(HEAD)] * 3, {"steps": 10}, ".nrrd", ""),
    "evaluate small": (["evaluate"], lambda: [heads(SMALL)], {"scale": 2}, ".nrrd", ""),
    "evaluate head": (["evaluate"], lambda: [heads(HEAD)], {"scale": 2}, ".nrrd", ""),
}


def time_job(interface, inputs, output, fields, marks):
    """Seconds in each of `PARTS`, and peak bytes."""
    script = Path(__file__).with_name("one_job.py")
    order = json.dumps({"interface": interface, "inputs": inputs, "output": output, "fields": fields})
    started = time.time()
    seconds, _, peak = measure([sys.executable, script, order, marks], stdout=subprocess.DEVNULL)
    timeline = json.loads(marks.read_text())
    if interface not in ("panel", "preview"):
        timeline = [("Start", started), *timeline, ("", started + seconds)]
    parts = Counter()
    for (stage, begun), (_, ended) in pairwise(timeline):
        parts[STAGES.get(stage, "computing")] += ended - begun
    return parts, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="rows whose 'job interface' contains this text")
    only = parser.parse_args().only
    print(f"{'job':16}{'through':9}{'M voxels':>9}{'seconds':>8}", *(f"{part:>9}" for part in PARTS), " GiB estimate")
    for name, (interfaces, make, fields, input_ending, output_ending) in JOBS.items():
        if not (interfaces := [interface for interface in interfaces if only in f"{name} {interface}"]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").mkdir()
            volumes = make()
            inputs = [f"{folder}/in/{number}{input_ending}" for number in range(len(volumes))]
            for volume, path in zip(volumes, inputs, strict=True):
                io.write_volume(volume, path)
            named = {name: (inputs.pop(), volumes.pop()) for name, value in fields.items() if value is None}
            request = {name: value for name, value in fields.items() if value is not None}
            for interface in interfaces:
                output = f"{folder}/{interface}{output_ending}"
                parts, peak = time_job(
                    interface,
                    inputs,
                    output,
                    request | {name: path for name, (path, _) in named.items()},
                    Path(folder, "marks.json"),
                )
                size = estimate = ""
                if interface in ALL:
                    plan = plan_of(volumes, {name: volume for name, (_, volume) in named.items()}, request)
                    size, estimate = f"{plan.grid.voxel_count / 1e6:.1f}", f"{plan.seconds():.1f}"
                split = (f"{parts[part]:9.2f}" for part in PARTS)
                print(
                    f"{name:16}{interface:9}{size:>9}{parts.total():8.1f}",
                    *split,
                    f"{peak / GIB:4.2f} {estimate:>8}",
                    flush=True,
                )
    command = [Path(sys.executable).with_name("superres")]
    for words in (["--help"], ["run", "scan.nrrd", "-o", "out.nrrd", "--scale", "-1"]):
        started = time.perf_counter()
        subprocess.run([*command, *words], capture_output=True)
        print(f"superres {' '.join(words)}: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()

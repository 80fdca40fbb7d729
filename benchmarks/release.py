"""Every kind of job from the command line, beside an earlier commit's, as whole processes taking turns.

    python benchmarks/release.py EARLIER [--only TEXT] [--repeats 2]

EARLIER is a commit, or a folder that holds its SuperResolutionLib. Each time is the best of the repeats. A job that the
earlier commit refuses, or has no option for, has no figures there. "Forecast" is what the panel shows before Apply.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import fusion
import numpy as np
from common import GIB, HEAD, ROOT, checked_out, clinical_ct, head, heads, large_ct, measure, thick_heads, three_heads

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.labels import Segmentation

SMALL = (96, 112, 96)


@dataclass
class Job:
    inputs: object
    fields: dict = field(default_factory=dict)
    """Of the request."""
    files: dict = field(default_factory=dict)
    """Options that name a volume, and what makes it."""
    words: tuple = ()
    command: str = "run"


def moving_stacks():
    return fusion.simulate(make_phantom((120, 120, 120)), 120, 1.0, 30, moving=True)


def twelve_stacks():
    """Four of each plane, half a millimetre apart."""
    head, stacks = make_phantom((96, 96, 96)), []
    for number in range(4):
        shift = np.eye(4)
        shift[:3, 3] = 0.5 * number
        stacks += fusion.simulate(replace(head, grid=head.grid.moved(shift)), 96, 1.0, 24)
    return stacks


def thick_contrast(axis):
    return lambda: thick_slice_scan(other_contrast(), 4, axis)


def labels_of_head():
    scan = head()
    return replace(scan, voxels=np.digitize(scan.voxels, [200, 500, 800]).astype(np.uint8))


def other_contrast(shape=HEAD):
    fine = heads(shape)
    return replace(fine, voxels=np.abs(fine.voxels - 400))


JOBS = {
    "small": Job(lambda: [thick_heads(SMALL, 4)]),
    "head": Job(lambda: [head()]),
    "head, exact": Job(lambda: [head()], {"exact": True}),
    "large CT": Job(lambda: [large_ct()]),
    "clinical CT": Job(lambda: [clinical_ct()]),
    "x2": Job(lambda: [heads((112,) * 3)]),
    "x4": Job(lambda: [heads((56,) * 3)], {"scale": 4}),
    "head, INR": Job(lambda: [head()], {"method": "inr"}),
    "head, edge": Job(lambda: [head()], {"method": "edge"}),
    "merge": Job(three_heads),
    "merge, moving": Job(moving_stacks),
    "head, guide": Job(lambda: [head()], files={"guide": other_contrast}),
    "twelve stacks": Job(twelve_stacks),
    "two contrasts": Job(lambda: [head()], {"sharpen_guides": True}, {"guide": thick_contrast(2)}),
    "head, uncertainty": Job(lambda: [head()], {"uncertainty": True}),
    "head, labels": Job(lambda: [head()], files={"labels": labels_of_head}),
    "head, report": Job(lambda: [head()], words=("--report",)),
    "head, check": Job(lambda: [head()], command="check"),
}


def plan_of(volumes, others, fields):
    guides = [others["guide"]] if "guide" in others else []
    labels = [Segmentation((others["labels"],))] if "labels" in others else []
    return plan_for(Inputs.of(*volumes, guides=guides, labels=labels), Request(**fields))


def prepared(job, folder):
    """The command, and the forecast in seconds."""
    volumes, others = job.inputs(), {name: make() for name, make in job.files.items()}
    words = [job.command]
    for name, volume in (*enumerate(volumes), *others.items()):
        io.write_volume(volume, path := f"{folder}/{name}.nrrd", overwrite=True)
        words += [f"--{name}", path] if name in others else [path]
    if job.command != "run":
        return words, None
    words += ["--" + name.replace("_", "-") + f"={value}" * (value is not True) for name, value in job.fields.items()]
    plan = plan_of(volumes, others, job.fields)
    return [*words, "-o", f"{folder}/out.nrrd", "-q", "--overwrite", *job.words], plan.seconds()


def run_in(tree, words):
    command = [sys.executable, "-m", "SuperResolutionLib.cli", *words]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        return measure(command, cwd=tree, env={**os.environ, "PYTHONPATH": str(tree)}, **quiet)
    except subprocess.CalledProcessError:
        if tree == ROOT:
            raise
        return (np.nan,) * 3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier")
    parser.add_argument("--only", default="", help="jobs whose name matches this regular expression")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        earlier = checked_out(arguments.earlier, Path(folder, "earlier"))
        print(f"{'job':19}{'then, s':>9}{'now, s':>9}{'ratio':>7}{'then, GiB':>11}{'now, GiB':>10}{'forecast, s':>13}")
        for name in (name for name in JOBS if re.search(arguments.only, name)):
            words, forecast = prepared(JOBS[name], folder)
            runs = [[run_in(tree, words) for tree in (earlier, ROOT)] for _ in range(arguments.repeats)]
            (then, _, then_peak), (now, _, peak) = map(min, zip(*runs, strict=True))
            figures = f"{then:9.1f}{now:9.1f}{now / then:7.2f}{then_peak / GIB:11.2f}{peak / GIB:10.2f}"
            print(f"{name:19}{figures}{forecast or np.nan:13.1f}".replace("nan", "  -"), flush=True)


if __name__ == "__main__":
    main()

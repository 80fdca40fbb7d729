"""The computing alone: `super_resolve` on images in memory, in a process that has done a small job before.

    python benchmarks/computing.py EARLIER [--only TEXT,TEXT] [--device cuda]

EARLIER is a commit, or a folder that holds its SuperResolutionLib. Each time is the best of two.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, checked_out, clinical_ct, head, large_ct, three_heads

from SuperResolutionLib import io

JOBS = {
    "head": lambda: [head()],
    "large CT": lambda: [large_ct()],
    "clinical CT": lambda: [clinical_ct()],
    "merge": three_heads,
}
TIMED = """
import json, sys, time, SimpleITK as sitk
from SuperResolutionLib import super_resolve
for paths in json.loads(sys.argv[2]):
    images, times = [sitk.ReadImage(path) for path in paths], []
    options = {"device": sys.argv[1], "method": "mtvnet" if len(images) == 1 else "auto"}
    super_resolve(images[0][:48, :48, :12], **options)
    for _ in range(2):
        started = time.perf_counter()
        super_resolve(images if len(images) > 1 else images[0], **options)
        times.append(time.perf_counter() - started)
    print(min(times))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier")
    parser.add_argument("--only", default=",".join(JOBS))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        names, inputs = arguments.only.split(","), []
        for name in names:
            inputs.append([])
            for number, volume in enumerate(JOBS[name]()):
                io.write_volume(volume, path := f"{folder}/{name}{number}.nrrd")
                inputs[-1].append(path)
        command, columns = [sys.executable, "-c", TIMED, arguments.device, json.dumps(inputs)], []
        for tree in (checked_out(arguments.earlier, Path(folder, "earlier")), ROOT):
            path = os.pathsep.join([str(tree), os.environ.get("PYTHONPATH", "")])
            columns.append(
                map(float, subprocess.check_output(command, cwd=tree, env=os.environ | {"PYTHONPATH": path}).split())
            )
    print(f"{'job':14}{'then, s':>9}{'now, s':>9}{'ratio':>7}")
    for name, then, now in zip(names, *columns, strict=True):
        print(f"{name:14}{then:9.2f}{now:9.2f}{now / then:7.2f}")


if __name__ == "__main__":
    main()

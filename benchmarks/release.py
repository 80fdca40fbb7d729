"""`superres run` with default settings, beside an earlier commit's, as whole processes taking turns.

    python benchmarks/release.py COMMIT [--only TEXT] [--repeats 3]

Each time is the best of the repeats.
"""

import argparse
import io as bytes_io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from common import GIB, heads, large_ct, measure, thick_heads

from SuperResolutionLib import io

ROOT = Path(__file__).resolve().parents[1]
HEAD = (160, 224, 192)
JOBS = {
    "head": lambda: [thick_heads(HEAD, 4)],
    "large CT": lambda: [large_ct()],
    "x2": lambda: [heads((112,) * 3)],
    "merge": lambda: [thick_heads(HEAD, 4, axis) for axis in range(3)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("--only", default="", help="jobs whose name contains this text")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        earlier = Path(arguments.commit).resolve()
        if not earlier.is_dir():
            archive = subprocess.check_output(["git", "archive", arguments.commit, "SuperResolutionLib"], cwd=ROOT)
            with tarfile.open(fileobj=bytes_io.BytesIO(archive)) as files:
                files.extractall(earlier := Path(folder, "earlier"), filter="data")
        print(f"{'job':10}{'then, s':>9}{'now, s':>9}{'ratio':>7}{'then, GiB':>11}{'now, GiB':>10}")
        for name in (name for name in JOBS if arguments.only in name):
            inputs = []
            for number, volume in enumerate(JOBS[name]()):
                io.write_volume(volume, path := f"{folder}/{name}{number}.nrrd")
                inputs.append(path)
            command = [sys.executable, "-m", "SuperResolutionLib.cli", "run", *inputs, "-o", f"{folder}/out.nrrd"]
            runs = [
                [
                    measure([*command, "-q", "--overwrite"], cwd=tree, env={**os.environ, "PYTHONPATH": str(tree)})
                    for tree in (earlier, ROOT)
                ]
                for _ in range(arguments.repeats)
            ]
            (then, _, then_peak), (now, _, peak) = map(min, zip(*runs, strict=True))
            print(
                f"{name:10}{then:9.1f}{now:9.1f}{now / then:7.2f}{then_peak / GIB:11.2f}{peak / GIB:10.2f}", flush=True
            )


if __name__ == "__main__":
    main()

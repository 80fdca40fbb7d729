"""A job on an idle computer and beside one busy process, under each way for threads to wait.

    python benchmarks/busy.py [--job merge|single|mtvnet] [--repeats N] [--spins N ...]

Each figure is the shortest of the repeats, in a fresh Python. With --nice, the job has the lowest priority, as the
panel's worker has on Linux. The slow ways are stopped at eight times the best idle time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from common import thick_heads

from SuperResolutionLib.io import write_volume

_RUN = "import sys; from SuperResolutionLib.cli.main import main; sys.exit(main())"
_PATIENCE = 8


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def seconds(command, settings, limit):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    start = time.perf_counter()
    try:
        subprocess.run(command, env=inherited | settings, check=True, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return float("inf")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--job", choices=("merge", "single", "mtvnet"), default="merge")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--spins", nargs="*", default=[], help="further values of GOMP_SPINCOUNT to try")
    parser.add_argument("--nice", action="store_true")
    arguments = parser.parse_args()
    ways = {
        "ours": ("", {}),
        "ours, torch imported first": ("import torch; ", {}),
        "OpenMP's default": ("", {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}),
        "never spin": ("", {"OMP_WAIT_POLICY": "PASSIVE"}),
        **{f"{spins} spins": ("", {"GOMP_SPINCOUNT": spins}) for spins in arguments.spins},
    }
    with tempfile.TemporaryDirectory() as folder:
        scans = [Path(folder, f"{axis}.nrrd") for axis in range(3 if arguments.job == "merge" else 1)]
        for axis, path in enumerate(scans):
            write_volume(thick_heads((80, 96, 88) if len(scans) > 1 else (160, 192, 176), 4, axis), path)
        words = ["run", *scans, "-o", Path(folder, "out.nrrd"), "--overwrite", "--device=cpu"]
        words += ["--method=mtvnet"] * (arguments.job == "mtvnet")
        best, limit = {}, None
        for is_busy in (False, True):
            with busy_process() if is_busy else nullcontext():
                for _ in range(arguments.repeats):  # in turns, so that a slow spell of the machine hits all alike
                    for way, (first, settings) in ways.items():
                        if best.get((way, is_busy)) != float("inf"):
                            command = ["nice", "-n19"] * arguments.nice + [sys.executable, "-c", first + _RUN, *words]
                            best[way, is_busy] = min(
                                seconds(command, settings, limit), best.get((way, is_busy), float("inf"))
                            )
            limit = limit or _PATIENCE * min(best.values())

    print(
        f"{arguments.job} on {os.cpu_count()} cores; targets: idle at most 1.05 of the best, busy at most 2.5 of idle"
    )
    for way in ways:
        idle, busy = best[way, False], best[way, True]
        beside = f"{busy:5.1f} s, {busy / idle:.2f} of idle" if busy < limit else f"over {limit:.0f} s"
        print(f"{way:28} idle {idle:5.1f} s, {idle * _PATIENCE / limit:.2f} of the best   busy {beside}")


if __name__ == "__main__":
    main()

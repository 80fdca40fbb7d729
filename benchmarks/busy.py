"""A job on an idle computer and beside one busy process, through each interface and with other thread settings.

    python benchmarks/busy.py [--job merge|single|mtvnet] [--repeats N] [--only WORD ...]

Each figure is the shortest of the repeats, in a fresh Python. The worker has the lowest priority, as it does under
Slicer on Linux. A run that another program disturbs is repeated, and a slow one is stopped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import psutil
from common import thick_heads

from SuperResolutionLib.io import write_volume
from SuperResolutionLib.worker import protocol, voxel_files

_MAIN = "import sys; from SuperResolutionLib.cli.main import main; sys.exit(main())"
_PATIENCE = 4
"""Times the best idle time."""


@contextmanager
def running(command, limit=None, **options):
    with subprocess.Popen(command, **options) as process:
        timer = threading.Timer(limit or 3600, process.kill)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.kill()


def command_line(words, environment, limit, first=""):
    command = [sys.executable, "-c", first + _MAIN, *words]
    with running(command, limit, env=environment, stdout=subprocess.DEVNULL) as process:
        assert process.wait() <= 0


def worker(command, environment, limit):
    environment = environment | {protocol.PATHS_VARIABLE: json.dumps([str(Path(__file__).resolve().parents[1])])}
    program = ["nice", "-n19", sys.executable, "-c", protocol.BOOTSTRAP]
    with running(program, limit, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(protocol.encode(command))
        events = (protocol.decode(line.decode())["event"] for line in process.stdout)
        assert next((event for event in events if event in ("done", "failed")), None) != "failed"


def others_seconds():
    """Processor time so far of everything but this process and its finished children."""
    total = psutil.cpu_times()
    return total.user + total.nice + total.system - sum(psutil.Process().cpu_times()[:4])


def seconds(job, settings, is_busy, limit):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_"))}
    while True:
        while psutil.cpu_percent(0.3) > 15:
            pass
        others, start = others_seconds(), time.perf_counter()
        with running([sys.executable, "-c", "while True: pass"]) if is_busy else nullcontext():
            job(inherited | settings, limit)
        wall = time.perf_counter() - start
        if others_seconds() - others < 0.08 * wall:
            return wall


def ways_to_run(job, folder):
    scans = [thick_heads((160, 192, 176), 4, axis) for axis in range(3 if job == "merge" else 1)]
    method = "mtvnet" if job == "mtvnet" else "auto"
    paths = [folder / f"{number}.nrrd" for number in range(len(scans))]
    for scan, path in zip(scans, paths, strict=True):
        write_volume(scan, path)
    words = ["run", *paths, "-o", folder / "out.nrrd", "--overwrite", "--device=cpu", f"--method={method}"]
    (folder / "job").mkdir()
    inputs = [voxel_files.save_volume(scan, path.with_suffix(".raw")) for scan, path in zip(scans, paths, strict=True)]
    arguments = {"inputs": inputs, "request": {"method": method, "device": "cpu"}}
    command = {"task": "enlarge", "folder": str(folder / "job"), "arguments": arguments}
    return {
        "command line": (partial(command_line, words), {}),
        "worker": (partial(worker, command), {}),
        "Python, torch first": (partial(command_line, words, first="import torch; "), {}),
        "OpenMP's default": (partial(command_line, words), {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}),
        "never spinning": (partial(command_line, words), {"OMP_WAIT_POLICY": "PASSIVE"}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--job", choices=("merge", "single", "mtvnet"), default="merge")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names hold one of these words")
    arguments = parser.parse_args()
    best, limit = defaultdict(lambda: float("inf")), None
    with tempfile.TemporaryDirectory() as folder:
        ways = ways_to_run(arguments.job, Path(folder))
        ways = {name: way for name, way in ways.items() if any(word in name for word in arguments.only)}
        for is_busy in (False, True):
            for repeat in range(arguments.repeats):  # in turns, so that a slow spell of the machine hits all alike
                for name, way in ways.items():
                    if not (repeat and limit and best[name, is_busy] >= limit):
                        taken = seconds(*way, is_busy, limit)
                        print(f"{name}, {'busy' if is_busy else 'idle'}: {taken:.2f} s", file=sys.stderr)
                        best[name, is_busy] = min(best[name, is_busy], taken)
            limit = limit or _PATIENCE * min(best.values())

    print(f"{arguments.job} on {os.cpu_count()} cores; targets: idle 1.05 of the best at most, busy 2.5 of idle")
    for name in ways:
        idle, busy = best[name, False], best[name, True]
        beside = f"{busy:5.1f} s, {busy / idle:.2f} of idle" if busy < limit else f"over {limit:.0f} s"
        print(f"{name:20} idle {idle:5.1f} s, {idle * _PATIENCE / limit:.2f} of the best   busy {beside}")


if __name__ == "__main__":
    main()

"""Set up `.venv` with pinned packages if it needs it, then run the demo or the checks.

python3 tools/bootstrap.py demo [options of `superres demo`]
python3 tools/bootstrap.py test [options of pytest]
"""

import hashlib
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(module: str, *arguments: str) -> None:
    if code := subprocess.run([PYTHON, "-m", module, *arguments], cwd=ROOT).returncode:
        sys.exit(code)


def install(requirement: str) -> None:
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = ENVIRONMENT / f"installed-{hashlib.sha256(wanted + requirement.encode()).hexdigest()[:16]}"
    if not stamp.exists():
        if not PYTHON.exists():
            venv.create(ENVIRONMENT, with_pip=True)
        # The pinned torch has no wheel for Intel Macs, and the other pins need a numpy that its last one cannot use.
        intel_mac = (sys.platform, platform.machine()) == ("darwin", "x86_64")
        pins = () if intel_mac else ("--constraint", "constraints.txt")
        run("pip", "install", "--quiet", *pins, "--editable", requirement)
        stamp.touch()


def main(task: str = "", *options: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Python 3.11 or later is needed")
    if task == "demo":
        install(".")
        run("SuperResolutionLib.cli", "demo", *options)
    elif task == "test":
        install(".[test]")
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("pytest", "--quiet", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile", *options)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])

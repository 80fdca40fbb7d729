"""Runs `like_slicer.py SCRIPT ARGUMENTS...` by the rules of `Slicer --no-main-window --python-script`.

Slicer would go on running after a script that returns or raises; this exits with `STILL_RUNNING` instead.
In the application, torch cannot train and Ctrl-C kills. Started with -u, this stands for PythonSlicer.
Packages named in the environment variable WITHOUT are missing too.
"""

import os
import signal
import sys
import traceback
from importlib.metadata import packages_distributions
from pathlib import Path
from types import SimpleNamespace

STILL_RUNNING = 99
BUNDLED = {"numpy", "scipy", "simpleitk", "pydicom", "highdicom", "pillow", "pyjpegls", "packaging", "setuptools"}
TORCH = {"torch", "safetensors", "typing_extensions", "sympy", "mpmath", "networkx", "jinja2", "markupsafe"}
TORCH |= {"filelock", "fsspec"}
FILE_READERS = {"nibabel", "tifffile", "imagecodecs", "importlib_resources", "zipp"}
"""The module installs these beside torch."""
SLICERS_OPTIONS = {"-h", "--help", "--version", "-c", "--home", "--testing", "--no-splash", "--no-main-window"}


class Console:
    """Slicer's standard streams are not files."""

    def __init__(self, stream):
        self.write, self.flush = stream.write, stream.flush


def hide_other_packages():
    offered = (BUNDLED | TORCH | FILE_READERS) - set(os.environ.get("WITHOUT", "").split())
    for module, distributions in packages_distributions().items():
        if module != "SuperResolutionLib" and not offered & {name.lower() for name in distributions}:
            sys.modules.setdefault(module, None)
    sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]


def run(script, words):
    sys.argv, sys.path[0] = [script, *words], str(Path(script).parent)
    exec(Path(script).read_text(encoding="ascii"), {"__name__": "__main__", "__file__": script})


def application(script, *words):
    sys.modules.update(slicer=SimpleNamespace(app=object()), torch=None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout, sys.stderr = Console(sys.stdout), Console(sys.stderr)
    split = words.index("--") if "--" in words else len(words)
    try:
        run(script, [*(word for word in words[:split] if word not in SLICERS_OPTIONS), *words[split + 1 :]])
    except Exception:
        traceback.print_exc()
    sys.exit(STILL_RUNNING)


if __name__ == "__main__":
    hide_other_packages()
    if sys.argv[1] == "-u":  # as PythonSlicer
        run(sys.argv[2], sys.argv[3:])
    else:
        application(*sys.argv[1:])

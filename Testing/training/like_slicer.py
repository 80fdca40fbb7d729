"""Runs `like_slicer.py SCRIPT ARGUMENTS...` by the rules of `Slicer --no-main-window --python-script`.

Slicer would go on running after a script that returns or raises; this exits with `STILL_RUNNING` instead.
Packages named in the environment variable WITHOUT are missing too.
"""

import os
import sys
import traceback
from importlib.metadata import packages_distributions
from pathlib import Path

STILL_RUNNING = 99
BUNDLED = {"numpy", "scipy", "simpleitk", "pydicom", "highdicom", "pillow", "pyjpegls", "packaging", "setuptools"}
TORCH = {"torch", "safetensors", "typing_extensions", "sympy", "mpmath", "networkx", "jinja2", "markupsafe"}
TORCH |= {"filelock", "fsspec"}
SLICERS_OPTIONS = {"-h", "--help", "--version", "-c", "--home", "--testing", "--no-splash", "--no-main-window"}


class Console:
    """Slicer's standard streams are not files."""

    def __init__(self, stream):
        self.write, self.flush = stream.write, stream.flush


def main(script, *words):
    offered = (BUNDLED | TORCH) - set(os.environ.get("WITHOUT", "").split())
    for module, distributions in packages_distributions().items():
        if module != "SuperResolutionLib" and not offered & {name.lower() for name in distributions}:
            sys.modules.setdefault(module, None)
    sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]

    split = words.index("--") if "--" in words else len(words)
    sys.argv = [script, *(word for word in words[:split] if word not in SLICERS_OPTIONS), *words[split + 1 :]]
    sys.path[0] = str(Path(script).parent)
    sys.stdout, sys.stderr = Console(sys.stdout), Console(sys.stderr)
    try:
        exec(Path(script).read_text(encoding="ascii"), {"__name__": "__main__", "__file__": script})
    except Exception:
        traceback.print_exc()
    sys.exit(STILL_RUNNING)


if __name__ == "__main__":
    main(*sys.argv[1:])

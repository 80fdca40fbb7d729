"""Stand-ins for other programs, written in Python. They start like any program, on Windows as an .exe."""

import tempfile
from pathlib import Path

from distlib.scripts import ScriptMaker


def make_program(path, code):
    """Gives the program's path. `code` has os, subprocess and sys imported."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_text(f"#!python\nimport os, subprocess, sys\n{code}\n", encoding="utf-8")
        maker = ScriptMaker(folder, str(path.parent))
        maker.clobber = maker.force = maker.set_mode = True
        (made,) = maker.make(path.name)
    return Path(made)

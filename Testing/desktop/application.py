"""A real 3D Slicer, started with throw-away settings, in which the functions of `inside/` are called."""

import json
import os
import subprocess
import time
from pathlib import Path

import psutil

VARIABLE = "SUPERRES_SLICER"
ROOT = Path(__file__).resolve().parents[2]
_PATIENCE_SECONDS = 300


def command(*words):
    return [os.environ[VARIABLE], "--no-splash", "--disable-settings", "--ignore-slicerrc", *map(str, words)]


def environment():
    """Without what makes the other tests headless, or would lead Slicer's Python to this one's packages."""
    return {name: value for name, value in os.environ.items() if name not in ("QT_QPA_PLATFORM", "PYTHONPATH")}


class Slicer:
    def __init__(self, folder, is_restart=False, with_checkout=True):
        """A restart has the settings that the one before left."""
        self._folder, self._calls = Path(folder), 0
        self._folder.mkdir(parents=True, exist_ok=True)
        self._log = self._folder / "output.txt"
        words = ["--keep-temporary-settings"] * is_restart
        words += ["--additional-module-paths", ROOT / "SuperResolution"] * with_checkout
        with self._log.open("wb") as log:
            self._process = psutil.Popen(
                command(*words, "--python-script", Path(__file__).with_name("inside") / "serve.py", self._folder),
                env=environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def call(self, function, **arguments):
        """`function` is 'file.name'. Its failure is raised here."""
        answer = self._ask({"function": function, "arguments": arguments})
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not answer.exists():
            assert self._process.poll() is None, f"Slicer ended with {self._process.returncode}:\n{self.output}"
            assert time.monotonic() < deadline, f"Slicer does not answer:\n{self.output}"
            time.sleep(0.05)
        outcome = json.loads(answer.read_text(encoding="utf-8"))
        assert "failure" not in outcome, outcome["failure"]
        return outcome["value"]

    def quit(self):
        """By closing the window, as a user does."""
        self._ask({"function": None})
        assert self._process.wait(_PATIENCE_SECONDS) == 0, self.output
        assert "Traceback" not in self.output, self.output

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")[-6000:]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._process.poll() is None:
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
            self._process.wait()

    def _ask(self, request):
        self._calls += 1
        draft = self._folder / "draft"
        draft.write_text(json.dumps(request, default=str), encoding="utf-8")
        draft.replace(self._folder / f"{self._calls}.request")
        return self._folder / f"{self._calls}.answer"

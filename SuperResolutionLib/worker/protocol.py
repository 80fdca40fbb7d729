"""What Slicer and the worker say to each other.

Commands go to the worker's standard input and events come from its standard output, as one line of ASCII JSON each.
Voxels travel as raw files in a folder that Slicer makes for the command and removes afterwards.
Closing the worker's input ends it, also in the middle of a command.

    command  {"task": a name in tasks.TASKS, "folder": path, "arguments": {...}}
    event    {"event": "ready", "pid": ..., "python": path, "library": path}      once, before the first command
             {"event": "progress", "fraction": ..., "stage": ...}
             {"event": "done", "reply": {...}}
             {"event": "failed", "message": ..., "refused": whether the input was at fault}
"""

import json
from typing import Any

PATHS_VARIABLE = "SUPERRES_WORKER_PATHS"
"""Holds a JSON list of folders for the front of the worker's `sys.path`. Slicer's launcher reorders PYTHONPATH."""

BOOTSTRAP = (
    f"import json, os, sys; sys.path[:0] = json.loads(os.environ['{PATHS_VARIABLE}']); "
    "from SuperResolutionLib.worker.serve import serve; serve()"
)
"""The argument of `python -c`."""

_MARK = "superres:"  # launchers and wrapper scripts print to the same stream


def encode(message: dict[str, Any]) -> bytes:
    return f"{_MARK}{json.dumps(message)}\n".encode("ascii")


def decode(line: str) -> dict[str, Any] | None:
    """None for a line that is not a message."""
    _, mark, text = line.partition(_MARK + "{")
    return json.loads("{" + text) if mark else None

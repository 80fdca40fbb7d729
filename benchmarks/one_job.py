"""The process that jobs.py times: one job through one interface, noting when each stage begins."""

import json
import os
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

marks = []


def mark(fraction, stage):
    if not marks or marks[-1][0] != stage:
        marks.append((stage, time.time()))


def command_line(command, inputs, output, fields):
    import torch  # noqa: F401

    from SuperResolutionLib.cli import console, main

    console.progress_bar = lambda *label, **options: nullcontext(mark)
    options = [word for name, value in fields.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    mark(0, "Reading")
    sys.argv[1:] = [command, *(inputs if command == "run" else [str(Path(inputs[0]).parent)]), "-o", output, *options]
    assert main.main() == 0


def python(inputs, output, fields):
    import SimpleITK as sitk
    import torch  # noqa: F401

    from SuperResolutionLib import super_resolve

    mark(0, "Reading")
    result = super_resolve([sitk.ReadImage(path) for path in inputs], progress=mark, **fields)
    mark(1, "Writing")
    sitk.WriteImage(result, output)


def panel(preview, inputs, output, fields):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from SuperResolutionLib.request import Request
    from Testing.host import scene
    from Testing.host.application import Host

    home = Path(f"{output}-home")
    home.mkdir()
    host = Host(home)
    host.load_module()
    logic = sys.modules["SuperResolution"].SuperResolutionLogic()
    nodes = [host.logics["Volumes"].AddArchetypeVolume(path, "Scan", 0) for path in inputs]
    for name, is_labels in (("guide", 0), ("labels", 1)):
        if name in fields:
            fields[name] = host.logics["Volumes"].AddArchetypeVolume(fields[name], name, is_labels)
    mark(0, "Start")
    if preview:
        selection = sys.modules["SuperResolutionGui.selection"].Selection(tuple(nodes))
        task = logic.start_preview(selection, Request(), scene.world_bounds(nodes[0]).mean(axis=1) * [-1, -1, 1])
    else:
        task = logic.start(nodes, **fields)
    task.on_progress = lambda task: mark(task.fraction, task.stage)
    host.run_until(lambda: task.done, 3600)
    mark(1, "Done")
    assert task.error is None, task.error
    sys.modules["SuperResolutionGui.worker_process"].shared_worker().release()


INTERFACES = {
    "command": partial(command_line, "run"),
    "train": partial(command_line, "train"),
    "evaluate": partial(command_line, "evaluate"),
    "python": python,
    "panel": partial(panel, False),
    "preview": partial(panel, True),
}

if __name__ == "__main__":
    order, report = json.loads(sys.argv[1]), Path(sys.argv[2])
    INTERFACES[order.pop("interface")](**order)
    report.write_text(json.dumps(marks))

"""The process that jobs.py times: one job through Python or the panel of the checkout that it runs in."""

import json
import os
import sys
import time
from pathlib import Path


def python(inputs, output, fields):
    import SimpleITK as sitk

    from SuperResolutionLib import super_resolve

    results = super_resolve([sitk.ReadImage(path) for path in inputs], **fields)
    for result in results if isinstance(results, list | tuple) else [results]:
        sitk.WriteImage(result, output)


def panel(inputs, output, fields):
    """Writes the seconds from the click to the result in the scene."""
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    from Testing.host.application import Host

    home = Path(f"{output}-home")
    home.mkdir()
    host = Host(home)
    host.load_module()
    logic, load = sys.modules["SuperResolution"].SuperResolutionLogic(), host.logics["Volumes"].AddArchetypeVolume
    nodes = [load(path, "Scan", 0) for path in inputs]
    fields |= {name: load(fields[name], name, int(name == "labels")) for name in ("guide", "labels") if name in fields}
    started = time.perf_counter()
    task = logic.start(nodes, **fields)
    host.run_until(lambda: task.done, 3600)
    assert task.error is None, task.error
    Path(output).write_text(str(time.perf_counter() - started))
    sys.modules["SuperResolutionGui.worker_process"].shared_worker().release()


if __name__ == "__main__":
    {"python": python, "panel": panel}[sys.argv[1]](**json.loads(sys.argv[2]))

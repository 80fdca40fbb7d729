"""Slicer runs this script, which calls the functions that the tests name. Slicer's Python has no pytest."""

import importlib
import json
import sys
import traceback
from pathlib import Path

import qt
import slicer

FOLDER, HERE = Path(sys.argv[1]), Path(__file__).resolve().parent
_answered, _exceptions = [], []


def call(function, arguments):
    file, name = function.rsplit(".", 1)
    _exceptions.clear()
    try:
        value = getattr(importlib.import_module(file), name)(**arguments)
    except Exception:
        return {"failure": traceback.format_exc() + "".join(_exceptions)}
    return {"failure": "".join(_exceptions)} if _exceptions else {"value": value}


def take_next():
    sys.path.extend({str(HERE), str(HERE.parents[1] / "host")} - set(sys.path))  # Slicer resets it after a script
    path = FOLDER / f"{len(_answered) + 1}.request"
    if path.exists():
        request = json.loads(path.read_text(encoding="utf-8"))
        if request["function"] is None:
            quit_without_saving()
            return
        (FOLDER / "answer").write_text(json.dumps(call(**request)), encoding="utf-8")
        (FOLDER / "answer").replace(path.with_suffix(".answer"))
        _answered.append(path)
    timer.start(30)


def quit_without_saving():
    importlib.import_module("person").answer_dialog(("Exit", "OK"))
    slicer.util.mainWindow().close()


# Slicer only prints what is raised in a slot or an observer.
sys.excepthook = lambda *error: (_exceptions.extend(traceback.format_exception(*error)), sys.__excepthook__(*error))
slicer.app.temporaryPath = str(FOLDER / "temporary")
slicer.app.userSettings().setValue("SuperResolution/CompanionsOffered", "yes")  # the tests install nothing
timer = qt.QTimer(slicer.app.moduleManager())
timer.setSingleShot(True)
timer.connect("timeout()", take_next)
timer.start(0)

"""The worker process behind the launcher, and reloading the module, which has to come last."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import scans
import scene
import slicer
from person import Person, wait_until
from SuperResolutionGui import interpreter
from SuperResolutionGui.worker_process import shared_worker


def _start_long_job(person):
    person.pick("methodBox", "INR")
    person.pick("resolutionBox", "Enlarge by")
    person.ui.scaleBox.value = 12
    person.click("applyButton")
    wait_until(lambda: person.panel.task.fraction > 0.02 or not person.panel.busy)
    assert person.panel.busy, person.reads("failureLabel")


def _is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def cancel_ends_the_python_behind_the_launcher(folder):
    person, _ = Person(), scans.small_head()
    _start_long_job(person)
    pid = shared_worker().greeting["pid"]
    person.click("cancelButton")
    assert not _is_alive(pid) and scene.volume_names() == ["Head"]


def cancel_ends_a_wrapped_worker_and_spares_the_process_whose_id_it_tells(folder):
    person, _ = Person(), scans.small_head()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        script = (
            f"import os, sys; open({folder + '/pid'!r}, 'w').write(str(os.getpid())); "
            f"os.getpid = lambda: {bystander.pid}; exec(sys.argv[-1])"
        )
        wrapper = Path(folder, "python in a box")
        wrapper.write_text(f'#!/bin/sh\n{shlex.join([interpreter.current_launch().program, "-c", script])} "$@"\n')
        wrapper.chmod(0o755)
        person.type("pythonEdit", wrapper)
        try:
            _start_long_job(person)
            assert shared_worker().greeting["pid"] == bystander.pid
            person.click("cancelButton")
        finally:
            person.type("pythonEdit", "")
        assert not _is_alive(int(Path(folder, "pid").read_text())) and bystander.poll() is None


def reload_and_test_passes(folder):
    Person()
    slicer.util.reloadScriptedModule("SuperResolution")
    sys.modules["SuperResolution"].SuperResolutionTest().runTest()
    assert scene.volume_names() == []

"""Replacing what is read-only, or open in another program. Only Windows minds either, so run these there too."""

import os
import sys

import pytest

from SuperResolutionLib.runtime import atomic

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="other systems replace files that are open")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(atomic, "_RETRY_SECONDS", ())


def write(path, text, is_folder):
    if is_folder:
        path.mkdir()
    (file := path / "slice" if is_folder else path).write_text(text)
    return file


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_read_only_output_is_replaced_stays_read_only_and_leaves_nothing(tmp_path, is_folder):
    file = write(output := tmp_path / "output", "old", is_folder)
    file.chmod(0o444)
    output.chmod(0o555 if is_folder else 0o444)
    mode = output.stat().st_mode
    atomic.check_not_held(output)
    with atomic.atomic_path(output) as partial:
        write(partial, "new", is_folder)
    assert (file.read_text(), output.stat().st_mode, list(tmp_path.iterdir())) == ("new", mode, [output])


@on_windows
@pytest.mark.parametrize("is_folder", [False, True])
def test_an_output_that_is_open_elsewhere_is_found_before_the_work(tmp_path, is_folder):
    file = write(output := tmp_path / "output", "old", is_folder)
    with file.open(), pytest.raises(atomic.HeldOpenError, match="open in another program; close it"):
        atomic.check_not_held(output)
    atomic.check_not_held(output)
    assert file.read_text() == "old"


@on_windows
def test_a_result_is_not_lost_to_an_output_that_was_opened_meanwhile(tmp_path):
    output = write(tmp_path / "sharp.nii.gz", "old", False)
    output.chmod(0o444)
    for name in ("new-sharp.nii.gz", "new-2-sharp.nii.gz"):
        refusal = pytest.raises(atomic.HeldOpenError, match=f"the new one is {name}")
        with output.open(), refusal, atomic.atomic_path(output, rescue=True) as partial:
            partial.write_text(name)
        assert (tmp_path / name).read_text() == name
    assert (output.read_text(), os.access(output, os.W_OK), len(list(tmp_path.iterdir()))) == ("old", False, 3)

"""Commands whose outputs are read-only, or open in a viewer or a spreadsheet. Only Windows minds either."""

import sys
from pathlib import Path

import pytest

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.runtime import atomic

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="other systems replace files that are open")
RUN = "run scans/a.nii --method edge --overwrite"


def superres(line):
    return main(line.split())


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(atomic, "_RETRY_SECONDS", ())
    io.write_volume(make_phantom((16, 16, 16)), "scans/a.nii")


@pytest.mark.parametrize("output", ["out/o.nii", "out/series/", "out/o.ome.zarr"])
def test_read_only_outputs_are_overwritten_and_nothing_is_left_behind(output):
    assert superres(f"{RUN} -o {output} --report") == 0
    before = sorted(Path("out").iterdir())
    for file in filter(Path.is_file, Path("out").rglob("*")):
        file.chmod(0o444)
    assert superres(f"{RUN} -o {output} --report --scale 1.5") == 0
    assert io.read_volume(output).grid.shape == (24, 24, 24) and sorted(Path("out").iterdir()) == before


@on_windows
@pytest.mark.parametrize("held", ["o.nii", "o.json", "o.html"])
def test_an_output_that_is_open_is_named_before_the_work(held, capsys, monkeypatch):
    assert superres(f"{RUN} -o o.nii --report") == 0
    monkeypatch.setattr(pipeline, "run", lambda *given, **named: pytest.fail("the work began"))
    with Path(held).open("rb"):
        assert superres(f"{RUN} -o o.nii --report") == 1
    assert f"{held}: it is open in another program; close it" in capsys.readouterr().err


@on_windows
def test_a_result_is_kept_beside_an_output_that_was_opened_during_the_work(capsys, monkeypatch, request):
    assert superres(f"{RUN} -o o.nii") == 0
    run = pipeline.run

    def opening(*given, **named):
        request.addfinalizer(Path("o.nii").open("rb").close)  # noqa: SIM115
        return run(*given, **named)

    monkeypatch.setattr(pipeline, "run", opening)
    assert superres(f"{RUN} -o o.nii --scale 1.5") == 1
    assert "the new one is new-o.nii" in capsys.readouterr().err
    assert [io.read_volume(name).grid.shape[0] for name in ("o.nii", "new-o.nii")] == [32, 24]


@on_windows
def test_a_cohorts_table_steps_aside_for_one_that_is_open():
    assert superres("run --each scans -o out --method edge") == 0
    with Path("out/superres.csv").open("rb"):
        assert superres("run --each scans -o out --method edge") == 0
    assert "skipped" in Path("out/superres-2.csv").read_text() and "done" in Path("out/superres.csv").read_text()

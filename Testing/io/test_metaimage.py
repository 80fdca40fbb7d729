import locale

import numpy as np
import SimpleITK as sitk

from SuperResolutionLib import io
from Testing.io.samples import random_volume

VOLUME = random_volume()


def edited(path, old, new):
    io.write_volume(VOLUME, path)
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
    return io.open_source(path)


def test_unit_and_calibration_are_honoured(tmp_path):
    more = "DistanceUnits = um\nElementToIntensityFunctionSlope = 2\nElementToIntensityFunctionOffset = -5\n"
    source = edited(tmp_path / "a.mha", "ElementType", more + "ElementType")
    np.testing.assert_allclose(source.grid.ijk_to_lps[:3], VOLUME.grid.ijk_to_lps[:3] / 1000)
    np.testing.assert_array_equal(source.stacked()[0], 2.0 * VOLUME.voxels - 5)


def test_a_missing_spacing_is_named(tmp_path):
    assert "1 mm is assumed" in edited(tmp_path / "a.mha", "ElementSpacing", "Comment").notes[0]


def test_a_name_may_be_in_any_alphabet(tmp_path):
    io.write_volume(VOLUME, tmp_path / "Müller/頭.mha")
    np.testing.assert_array_equal(io.read_volume(tmp_path / "Müller/頭.mha").voxels, VOLUME.voxels)


def test_on_windows_itk_gets_its_file_names_in_a_utf8_locale(tmp_path, monkeypatch):
    """An imitation: there, ITK fails on other alphabets in any other locale."""
    from SuperResolutionLib.io import itk_calls

    state, seen = ["German_Germany.1252"], []
    monkeypatch.setattr(itk_calls, "sys", type("sys", (), {"platform": "win32"}))
    monkeypatch.setattr(locale, "setlocale", lambda kind, name=None: state.append(name or state[-1]) or state[-1])
    for owner, name in (
        (sitk, "WriteImage"),
        (sitk.ImageFileReader, "ReadImageInformation"),
        (sitk.ImageFileReader, "Execute"),
    ):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, call=call: seen.append(state[-1]) or call(*given))
    io.write_volume(VOLUME, tmp_path / "a.mha")
    io.read_volume(tmp_path / "a.mha")
    assert (seen, state[-1]) == ([".UTF8"] * 3, "German_Germany.1252")

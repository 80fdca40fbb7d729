import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.training.preparation import Sources, prepare_cache, split_by_subject
from SuperResolutionLib.volume.grid import Grid, whole_box
from SuperResolutionLib.volume.intensity import IntensityScale
from SuperResolutionLib.volume.volume import Volume


def test_a_copied_cache_holds_the_normalised_volumes_in_their_place(scans, cache, tmp_path):
    entries = open_cache(shutil.copytree(cache, tmp_path / "copy"))
    assert [entry.subject for entry in entries] == ["anna", "anna", "ben.mha", "cleo.nii"]
    for entry in entries:
        source = io.read_volume(scans / entry.fine.name)
        expected = IntensityScale.measure(source).normalise(source.voxels)
        np.testing.assert_allclose(entry.fine.voxels[whole_box(expected.shape)], expected, atol=2e-5)
        np.testing.assert_allclose(entry.fine.grid.index_to_lps, source.grid.index_to_lps)
        assert expected[tuple(entry.foreground.T)].min() > 0.05


def test_only_changed_files_are_prepared_again(scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    cache = data / "run" / "cache"  # among the scans, where it must not be taken for one

    def prepared():
        return {e.fine.name: e.fine.voxels.path.stat().st_mtime_ns for e in prepare_cache(Sources(data), cache)}

    before = prepared()
    io.write_volume(make_phantom((20, 20, 20)), data / "ben.mha", overwrite=True)
    (data / "cleo.nii").unlink()
    after = prepared()
    assert {name: after[name] == before[name] for name in after} == {
        "anna/t1.nii.gz": True,
        "anna/t2.nrrd": True,
        "ben.mha": False,
    }
    assert len(list(cache.glob("*.fine.npy"))) == 3


@pytest.mark.parametrize("free_bytes", [10**9, 10**6])
def test_a_capped_cache_fits_and_keeps_the_anatomy(tmp_path, monkeypatch, free_bytes):
    monkeypatch.setattr("SuperResolutionLib.training.preparation.available_bytes", lambda: free_bytes)
    voxels = np.zeros((60, 90, 90), np.float32)
    voxels[30:, 60:, :30] = make_phantom((30, 30, 30)).voxels
    io.write_volume(Volume(voxels, Grid.axis_aligned(voxels.shape)), tmp_path / "data" / "corner.nii")
    (entry,) = prepare_cache(Sources(tmp_path / "data", max_bytes=100_000), tmp_path / "cache")
    assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= 100_000
    kept = Grid.axis_aligned(voxels.shape).box_around(entry.fine.grid.corners_lps())
    assert voxels[kept].sum() > 0.99 * voxels.sum()


def test_a_volume_larger_than_memory_is_refused_without_a_cap(scans, tmp_path, monkeypatch):
    monkeypatch.setattr("SuperResolutionLib.training.preparation.available_bytes", lambda: 10**5)
    with pytest.raises(SuperResolutionError, match="--cache-gb"):
        prepare_cache(Sources(scans), tmp_path)


def test_a_cache_is_not_mixed_in_with_other_files(scans):
    with pytest.raises(SuperResolutionError, match="a folder of its own"):
        prepare_cache(Sources(scans), scans)


def test_every_unusable_file_is_named_at_once(scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    (data / "cut short.nii.gz").write_bytes((data / "anna/t1.nii.gz").read_bytes()[:200])
    phantom = make_phantom((20, 20, 20))
    io.write_volume(replace(phantom, voxels=phantom.voxels * 0), data / "blank.nrrd")
    io.write_volume(make_phantom((3, 40, 40)), data / "scout.nrrd")
    with pytest.raises(SuperResolutionError, match=r"blank\.nrrd.*cut short\.nii\.gz.*scout\.nrrd"):
        prepare_cache(Sources(data), tmp_path / "cache")
    with pytest.raises(SuperResolutionError, match="not finished"):
        open_cache(tmp_path / "cache")


def test_a_cache_that_is_incomplete_or_newer_is_refused(cache, tmp_path):
    copy = shutil.copytree(cache, tmp_path / "copy")
    victim = next(copy.glob("*.fine.npy"))
    victim.write_bytes(victim.read_bytes()[:1000])
    with pytest.raises(SuperResolutionError, match="copy or prepare it again"):
        open_cache(copy)
    (copy / "cache.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(SuperResolutionError, match="newer"):
        open_cache(copy)


@pytest.mark.parametrize(("share", "count"), [(0, 0), (0.01, 1), (0.5, 2), (0.99, 2)])
def test_no_subject_is_on_both_sides_of_the_split(cache, share, count):
    for seed in range(6):
        training, held_out = ({e.subject for e in part} for part in split_by_subject(open_cache(cache), share, seed))
        assert (len(training), len(held_out), training & held_out) == (3 - count, count, set())


def test_an_entry_that_is_open_elsewhere_goes_at_the_next_chance(scans, tmp_path):
    data, cache = shutil.copytree(scans, tmp_path / "data"), tmp_path / "cache"
    stale = prepare_cache(Sources(data), cache)[-1].fine.voxels.path
    (data / "cleo.nii").unlink()
    with stale.open("rb"):
        assert len(prepare_cache(Sources(data), cache)) == 3
    assert len(prepare_cache(Sources(data), cache)) == len(list(cache.glob("*.fine.npy"))) == 3

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.reconstruction.labels import resample_labels
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.labels import looks_like_labels
from SuperResolutionLib.volume.slices import AcquiredSlices
from SuperResolutionLib.volume.volume import Volume

FINE = Grid.axis_aligned((40, 48, 48))
THICK = FINE.with_spacing((4, 1, 1))


def points(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


def parcels(grid, count=100):
    seeds = np.random.default_rng(0).random((count, 3)) * (48, 48, 40)
    return Volume((KDTree(seeds).query(points(grid))[1] * 2).astype(np.uint8), grid, "parcels")


def balls(grid):
    large, small = (np.linalg.norm(points(grid) - centre, axis=-1) for centre in ((20, 22, 19), (41, 40, 10)))
    return Volume(np.where(large < 15, 2035, 7 * (small < 2.5)).astype(np.int16), grid, "balls")


def volumes(volume):
    values, counts = np.unique(volume.voxels, return_counts=True)
    return dict(zip(values.tolist(), counts * volume.grid.spacing.prod(), strict=True))


@pytest.mark.parametrize("draw", [parcels, balls])
@pytest.mark.parametrize("spacing", [(4, 1, 1), (2, 2, 2)])
def test_a_label_map_keeps_its_labels_and_volumes_and_loses_its_terraces(draw, spacing):
    coarse, truth = draw(FINE.with_spacing(spacing)), draw(FINE).voxels
    result = pipeline.enlarge([coarse], Request(spacing=1, content="auto" if spacing[0] == 4 else "labels"))
    assert result.method == "labels" and result.volume.voxels.dtype == coarse.voxels.dtype
    before, after = volumes(coarse), volumes(result.volume)
    assert after.keys() == before.keys()
    assert [after[label] for label in before if label] == pytest.approx([before[n] for n in before if n], rel=0.03)
    nearest = np.kron(coarse.voxels, np.ones(spacing, int))
    assert (result.volume.voxels != truth).sum() < 0.8 * (nearest != truth).sum()


def test_on_its_own_grid_a_map_is_unchanged():
    np.testing.assert_array_equal(resample_labels(parcels(THICK), THICK)[0].voxels, parcels(THICK).voxels)


def test_a_label_that_is_lost_is_named():
    speck = np.zeros(FINE.shape, np.uint8)
    speck[9, 9, 9] = 5
    assert "such as 5" in resample_labels(Volume(speck, FINE), FINE.with_spacing(4))[1][0]


def test_labels_are_told_from_scans():
    head = thick_slice_scan(make_phantom(FINE.shape))
    smooth = ndimage.gaussian_filter(head.voxels, 5)
    ball = balls(THICK).voxels > 7
    scans = [head.voxels, head.voxels.astype(np.int16), (head.voxels / 4).astype(np.uint8), ball * np.int16(1000)]
    scans += [((smooth - smooth.min()) / 40).astype(np.uint8), np.random.default_rng(0).poisson(0.5 + 3 * ball)]
    maps = [parcels(THICK).voxels, parcels(THICK).voxels // 2 + 1, np.float32(ball), np.uint8(255) * ball]
    maps += [(balls(THICK).voxels == 7).astype(np.uint8)]
    found = [looks_like_labels(Volume(voxels, THICK)) for voxels in scans + maps]
    assert found == [False] * len(scans) + [True] * len(maps)
    assert not looks_like_labels(replace(parcels(THICK), header=Header(modality="CT")))
    assert pipeline.enlarge([balls(THICK)], Request(content="scan")).method == "mtvnet"


def test_no_real_scan_is_taken_for_labels(shared):
    files = [*shared.glob("volumes/test/*.nii.gz"), *shared.glob("volumes/formats/*.nii*")]
    assert len(files) > 5
    assert not [file for file in files if looks_like_labels(io.open_source(file).frames[0])]


def test_label_maps_are_not_merged():
    with pytest.raises(SuperResolutionError, match="--labels"):
        pipeline.enlarge([thick_slice_scan(make_phantom(FINE.shape)), parcels(THICK)], Request())


@pytest.mark.parametrize("rounding", [-1e-9, 1e-9])
def test_labels_on_uneven_slices_keep_their_place_and_volume(rounding):
    """Slices 3 and then 6 mm apart, so that the thick ones meet in the middle of the even grid's voxels."""
    even, positions = Grid.axis_aligned((17, 48, 48), (3, 1, 1)), np.array([0, 1, 2, 4, 6, 8, 10, 12, 14, 16])
    fine, centre = even.with_spacing((1, 1, 1)), even.to_lps([8, 24, 24])
    ball = (np.linalg.norm(points(even) - centre, axis=-1) < 14).astype("u1")[positions]
    result = resample_labels(Volume(AcquiredSlices(ball, positions + rounding, 17), even), fine)[0].voxels
    assert points(fine)[result == 1].mean(axis=0) == pytest.approx(centre, abs=0.2)
    assert result.sum() == pytest.approx(6 * ball.sum(), rel=0.02)
    assert len(np.unique(result.sum(axis=(1, 2)))) > 10

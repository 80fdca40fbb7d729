from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.volume import Volume
from SuperResolutionLib.volume.warp import warp

TOLD = Request("edge", profile="gaussian")
RNG = np.random.default_rng(0)


def noisy(volume):
    return replace(volume, voxels=volume.voxels + RNG.normal(0, 4, volume.grid.shape).astype(np.float32))


HEAD = make_phantom((48, 56, 48))
T1 = noisy(HEAD)
T2 = replace(HEAD, voxels=np.interp(HEAD.voxels, [0, 60, 170, 520, 800], [0, 30, 900, 520, 330]).astype(np.float32))
SCAN = noisy(thick_slice_scan(T2))


def enlarged(scan, guide=None, request=TOLD):
    return pipeline.enlarge([scan], request, guides=[guide] if guide else ()).volume.voxels


def decibels_over(result, other, truth):
    return 10 * np.log10(np.mean((other - truth) ** 2) / np.mean((result - truth) ** 2))


@pytest.fixture(scope="module")
def unguided():
    return enlarged(SCAN)


@pytest.mark.parametrize(("degrees", "mm"), [(4, 3), (8, 150)])
def test_an_oblique_guide_of_a_patient_who_moved_is_aligned_and_sharpens(unguided, degrees, mm):
    def about_centre(axes, angle, shift):
        matrix, centre = np.eye(4), HEAD.grid.corners_lps().mean(0)
        matrix[:3, :3] = Rotation.from_euler(axes, angle, degrees=True).as_matrix()
        matrix[:3, 3] = centre - matrix[:3, :3] @ centre + [0, shift, 0]
        return matrix

    oblique = HEAD.grid.with_spacing(0.8).moved(about_centre("zy", [100, 15], 0))
    guide = Volume(warp(T1.voxels, T1.grid, oblique, 3), oblique.moved(about_centre("x", degrees, mm)))
    result = pipeline.enlarge([SCAN], TOLD, guides=[guide])
    assert (result.guide.rotation_degrees, result.guide.translation_mm) == pytest.approx((degrees, mm), abs=0.4)
    assert decibels_over(result.volume.voxels, unguided, T2.voxels) > 0.7


def test_beyond_a_partial_guide_the_result_is_unguided(unguided):
    result = enlarged(SCAN, T1.cropped(as_box((0, 0, 0), (48, 26, 48))))
    assert decibels_over(*(each[:, :24] for each in (result, unguided, T2.voxels))) > 0.7
    assert np.abs(result - unguided)[:, 38:].std() < 0.001 * np.ptp(T2.voxels)


def test_a_region_is_that_part_of_the_whole():
    box = as_box((8, 20, 12), (24, 40, 30))
    part = enlarged(SCAN, T1, replace(TOLD, region=HEAD.grid.cropped(box).corners_lps()))
    np.testing.assert_allclose(part, enlarged(SCAN, T1)[box], atol=0.01)


@pytest.mark.parametrize(
    ("scan", "guide", "options", "cause"),
    [
        (SCAN, replace(T1, voxels=RNG.normal(size=T1.grid.shape)), {}, "same person"),
        (SCAN, replace(T1, voxels=0 * T1.voxels), {}, "same person"),
        (SCAN, thick_slice_scan(T1), {}, "no finer"),
        (SCAN, T1, {"method": "mtvnet"}, "take no guide"),
        (replace(SCAN, header=Header(patient="a")), replace(T1, header=Header(patient="b")), {}, "another patient"),
    ],
)
def test_a_guide_that_cannot_help_is_refused(scan, guide, options, cause):
    with pytest.raises(SuperResolutionError, match=cause):
        enlarged(scan, guide, Request(**options))


@pytest.fixture(scope="module", params=["t2", "flair"])
def real(shared, request):
    """A block of a real fine scan, the same subject's T1, and their thick-slice results without and with it."""
    box, grid = as_box((44, 40, 10), (100, 104, 66)), Grid.axis_aligned((56, 64, 56))
    files = (shared / f"volumes/train/mr_{kind}_stroke.nii.gz" for kind in (request.param, "t1"))
    fine, guide = (Volume(io.read_volume(file).voxels[box].astype(np.float32), grid) for file in files)
    return fine, guide, enlarged(thick_slice_scan(fine)), enlarged(thick_slice_scan(fine), guide)


def lesions(volume, share):
    """Eight balls of 6 mm, at all heights within a slice: each one's mask, their contrast, and the volume with them."""
    places = [(k + n, j, i) for n, (j, i) in enumerate([(20, 18), (20, 38), (44, 18), (44, 38)]) for k in (16, 36)]
    indices = np.moveaxis(np.indices(volume.grid.shape), 0, -1)
    balls = [np.linalg.norm(indices - place, axis=-1) <= 3 for place in places]
    contrast = share * np.ptp(np.quantile(volume.voxels, [0.001, 0.999]))
    return balls, contrast, replace(volume, voxels=volume.voxels + np.float32(contrast) * np.any(balls, axis=0))


@pytest.mark.parametrize("share", [0.3, -0.15])
def test_a_lesion_in_the_guide_alone_does_not_appear(real, share):
    fine, guide, _, guided = real
    balls, _, marked = lesions(guide, share)
    change = (enlarged(thick_slice_scan(fine), marked) - guided) / lesions(fine, share)[1]
    assert max(abs(change[ball].mean()) for ball in balls) < 0.05


@pytest.mark.parametrize("share", [0.3, -0.1])
def test_a_lesion_in_the_scan_alone_does_not_fade(real, share):
    fine, guide, unguided, guided = real
    balls, _, marked = lesions(fine, share)
    kept, kept_unguided = (
        enlarged(thick_slice_scan(marked), guide) - guided,
        enlarged(thick_slice_scan(marked)) - unguided,
    )
    assert min(kept[ball].mean() / kept_unguided[ball].mean() for ball in balls) > 0.85


def test_the_same_persons_guide_gains_and_anothers_is_refused(real, shared):
    fine, _, unguided, guided = real
    assert decibels_over(guided, unguided, fine.voxels) > 1
    with pytest.raises(SuperResolutionError, match="same person"):
        enlarged(thick_slice_scan(fine), io.read_volume(shared / "volumes/train/mr_t1_seg3d.nii.gz"))

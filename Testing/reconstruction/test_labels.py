from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.reconstruction.labels import carry_labels, check_labels
from SuperResolutionLib.request import Request
from SuperResolutionLib.result import Poses
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.labels import Segmentation, looks_like_labels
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


def carried(volume, target=FINE, sharp=None, **options):
    sharp = None if sharp is None else Volume(sharp, target)
    return carry_labels([Segmentation((volume,))], target, sharp=sharp, **options)[0][0].layers[0].voxels


def texture(seed, width=1.5):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=FINE.shape), width)
    return (values / values.std()).astype(np.float32)


def thick(values):
    return values.reshape(-1, 4, *values.shape[1:]).mean(axis=1)


def drawn(mask):
    return Volume((thick(mask) > 0.5).astype(np.uint8), THICK, "drawn")


def dice(first, second):
    return 2 * np.logical_and(first, second).sum() / (np.count_nonzero(first) + np.count_nonzero(second))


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
    np.testing.assert_array_equal(carried(parcels(THICK), THICK), parcels(THICK).voxels)


@pytest.mark.parametrize("contrast", [10, -10])
def test_a_boundary_follows_the_edge_that_it_was_drawn_along(contrast):
    lesions = texture(0, 2) > 1.2
    sharp = contrast * ndimage.gaussian_filter(np.float32(lesions), 0.5) + texture(1)
    by_shape, by_threshold = dice(carried(drawn(lesions)), lesions), dice(sharp / contrast > 0.5, lesions)
    assert by_threshold > by_shape + 0.1
    assert dice(carried(drawn(lesions), sharp=sharp), lesions) > (by_shape + by_threshold) / 2


@pytest.mark.parametrize("seed", range(3))
def test_without_contrast_a_boundary_follows_its_shape(seed):
    lesions, others = texture(seed, 2) > 1.2, texture(seed + 10, 3) > 1
    assert dice(carried(drawn(lesions), sharp=texture(5) + 10 * others), carried(drawn(lesions))) > 0.995


def test_a_label_with_an_edge_on_one_side_follows_its_shape_on_the_other():
    lesions = texture(0, 2) > 1.2
    result = carried(drawn(lesions), sharp=texture(1) + 3 * lesions * (np.arange(48) < 12))
    by_shape = carried(drawn(lesions))
    assert dice(result[..., :8], lesions[..., :8]) > dice(by_shape[..., :8], lesions[..., :8])
    assert dice(result[..., 28:], by_shape[..., 28:]) > 0.99


def test_a_label_does_not_spread_into_a_neighbour_that_was_left_out():
    k, j, i = np.indices(FINE.shape)
    bone = np.abs(k - 19 - 5 * np.sin(j / 4)) < 6
    result = carried(drawn(bone & (i < 24)), sharp=10 * bone + texture(1))
    assert result[..., 24:].sum() < 0.1 * bone[..., 24].sum()


def test_a_thin_shell_is_made_whole():
    radius = np.linalg.norm(points(FINE) - (23.5, 23.5, 19), axis=-1)
    shell = np.abs(radius - 15) < 1.1

    def is_closed(mask):
        return ndimage.binary_fill_holes(mask)[20, 24, 24]

    assert not is_closed(carried(drawn(shell)))
    assert is_closed(carried(drawn(shell), sharp=10 * shell + texture(1)))


def test_made_thick_again_labels_are_as_drawn_and_nothing_else_is_labelled():
    lesions = texture(0, 2) > 1
    some = Volume(
        np.uint8((thick(lesions) > 0.8) & (np.arange(48) < 24)), THICK
    )  # drawn tightly, and only half of them
    result = carried(some, sharp=10 * lesions + texture(1))
    assert result.sum() > 1.2 * 4 * some.voxels.sum() and result[..., 27:].sum() < 0.005 * lesions[..., 27:].sum()
    assert thick(result)[some.voxels == 1].min() >= 0.5 >= thick(result)[some.voxels == 0].max()
    pieces, count = ndimage.label(result, np.ones((3, 3, 3)))
    assert set(range(1, count + 1)) <= set(pieces[some.voxels.repeat(4, 0) == 1])


def test_missing_values_in_the_result_leave_the_shape():
    lesions, sharp = texture(0, 2) > 1.2, np.full(FINE.shape, np.nan, np.float32)
    np.testing.assert_array_equal(carried(drawn(lesions), sharp=sharp), carried(drawn(lesions)))


@pytest.mark.parametrize("flipped", [False, True])
def test_labels_move_with_the_slices_that_they_were_drawn_on(flipped):
    rng, poses = np.random.default_rng(0), np.tile(np.eye(4), (10, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.03, (10, 3))).as_matrix()
    poses[:, :3, 3] = rng.normal(0, (2, 2, 0.7), (10, 3))
    voxels = np.stack([balls(THICK.moved(pose)).voxels[k] for k, pose in enumerate(poses)])
    backwards = Grid(THICK.shape, THICK.index_to_lps @ [[-1, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    volume = Volume(voxels[::-1], backwards) if flipped else Volume(voxels, THICK)
    truth = balls(FINE).voxels
    assert dice(carried(volume), truth) < 0.9
    assert dice(carried(volume, scans=[THICK], poses=[Poses(np.eye(4), poses)]), truth) > 0.97


def test_labels_drawn_on_another_series_move_with_it():
    coronal, motion = FINE.with_spacing((1, 4, 1)), np.eye(4)
    motion[:3, 3] = 3, -2, 2
    poses = [Poses(each, np.zeros((0, 4, 4))) for each in (np.eye(4), motion)]
    volume = replace(balls(coronal.moved(motion)), grid=coronal)
    assert dice(carried(volume, scans=[THICK, coronal], poses=poses), balls(FINE).voxels) > 0.97


def test_a_map_that_is_cropped_to_its_labels_gives_the_same():
    still = {"scans": [THICK], "poses": [Poses(np.eye(4), np.zeros((0, 4, 4)))]}
    ball = drawn(np.linalg.norm(points(FINE) - 20, axis=-1) < 9)
    cropped = ball.cropped(ndimage.find_objects(ball.voxels)[0])
    assert dice(carried(cropped, **still), carried(ball, **still)) > 0.998


def test_labels_on_a_tilted_grid_land_on_an_upright_one():
    tilted = Grid(THICK.shape, THICK.index_to_lps @ [[1, -0.08, 0, 2], [0, 0.95, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    truth = balls(FINE).voxels > 0
    assert tilted.is_sheared and dice(carried(balls(tilted), sharp=10 * truth + texture(1)), truth) > 0.99


def test_layers_keep_their_overlap_and_one_may_miss_the_output():
    ball, away = balls(THICK), np.eye(4)
    away[0, 3] = 500
    layers = (ball, replace(ball, voxels=np.uint8(ball.voxels > 7)), replace(ball, grid=THICK.moved(away)))
    check_labels([Segmentation(layers)], FINE)
    (made,), notes = carry_labels([Segmentation(layers)], FINE)
    assert dice(made.layers[0].voxels == 2035, made.layers[1].voxels) > 0.999 and not made.layers[2].voxels.any()
    assert notes == ["2 label(s) of balls, such as 7, lie outside the output."]


def test_a_label_that_is_lost_is_named():
    voxels = balls(FINE).voxels
    voxels[2, 2, 2] = 5
    _, notes = carry_labels([Segmentation((Volume(voxels, FINE),))], FINE.with_spacing(4))
    assert "such as 5, are too small" in notes[0]


@pytest.mark.parametrize(
    ("value", "target", "cause"),
    [
        (0, FINE, "every voxel is 0"),
        (1, FINE.cropped(np.s_[0:40, 0:48, 12:48]), "every label of the volume lies outside"),
        (1, FINE.with_spacing(8), "would fill no voxel"),
        (0.5, FINE, "is no label map"),
    ],
)
def test_a_map_that_would_come_out_empty_is_refused_beforehand(value, target, cause):
    voxels = np.zeros(THICK.shape, np.float32)
    voxels[4, 9:11, 9:11] = value
    with pytest.raises(SuperResolutionError, match=cause):
        check_labels([Segmentation((Volume(voxels, THICK),))], target)


def test_labels_that_were_stored_with_a_slope_come_out_whole():
    step = 2035 / 65535
    stored = Volume(np.float32(np.rint(balls(THICK).voxels / step) * step - 1e-5), THICK)
    assert looks_like_labels(stored) and 7 not in stored.voxels
    np.testing.assert_array_equal(carried(stored), carried(balls(THICK)))
    with pytest.raises(SuperResolutionError, match="no label map"):
        carried(Volume(np.float32(balls(THICK).voxels > 0) + 0.01 * texture(0)[:10], THICK))


def test_single_points_keep_their_place():
    voxels, places = np.zeros(THICK.shape, np.int16), [(2, 10, 12), (5, 30, 20), (5, 8, 40)]
    voxels[tuple(np.transpose(places))] = 1, 2, 900
    result = pipeline.enlarge([Volume(voxels, THICK)], Request())
    centres = [points(FINE)[result.volume.voxels == value].mean(axis=0) for value in (1, 2, 900)]
    assert result.method == "labels"
    np.testing.assert_allclose(centres, THICK.to_lps(places), atol=0.51)


def test_labels_are_told_from_scans():
    head = thick_slice_scan(make_phantom(FINE.shape))
    smooth = ndimage.gaussian_filter(head.voxels, 5)
    ball = balls(THICK).voxels > 7
    scans = [head.voxels, head.voxels.astype(np.int16), (head.voxels / 4).astype(np.uint8)]
    scans += [((smooth - smooth.min()) / 40).astype(np.uint8), np.random.default_rng(0).poisson(0.5 + 3 * ball)]
    maps = [parcels(THICK).voxels, parcels(THICK).voxels // 2 + 1, np.float32(ball), np.uint8(255) * ball]
    maps += [
        (balls(THICK).voxels == 7).astype(np.uint8),
        ball * np.int16(1000),
        (balls(THICK).voxels > 0) * 1035 + ball,
    ]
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
    result = carried(Volume(AcquiredSlices(ball, positions + rounding, 17), even), fine)
    assert points(fine)[result == 1].mean(axis=0) == pytest.approx(centre, abs=0.2)
    assert result.sum() == pytest.approx(6 * ball.sum(), rel=0.02)
    assert len(np.unique(result.sum(axis=(1, 2)))) > 10

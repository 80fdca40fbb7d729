import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import Grid, as_box, whole_box

spacings = st.tuples(*[st.floats(0.2, 6)] * 3)


@st.composite
def grids(draw):
    """Oblique, perhaps mirrored, perhaps sheared."""
    turn = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-2, 2)] * 3))).as_matrix()
    shear = np.eye(3)
    shear[1, 2] = draw(st.sampled_from([0, 0.3]))
    matrix = np.eye(4)
    matrix[:3, :3] = turn @ shear * draw(spacings) * [draw(st.sampled_from([-1, 1])), 1, 1]
    matrix[:3, 3] = draw(st.tuples(*[st.floats(-200, 200)] * 3))
    return Grid.from_ijk(draw(st.tuples(*[st.integers(1, 40)] * 3)), matrix)


@given(grids(), spacings)
def test_a_new_spacing_is_exact_centred_and_parallel(grid, spacing):
    new = grid.with_spacing(spacing)
    assert np.allclose(new.spacing, spacing, rtol=2e-6)
    assert np.allclose(new.corners_lps().mean(0), grid.corners_lps().mean(0))
    assert new.is_parallel_to(grid)
    assert (np.abs(new.shape - np.maximum(grid.shape * grid.spacing / spacing, 1)) <= 0.501).all()


@given(grids(), st.integers(1, 5))
def test_a_whole_ratio_keeps_the_extent(grid, ratio):
    assert np.allclose(grid.with_spacing(grid.spacing / ratio).corners_lps(), grid.corners_lps())


@given(grids(), st.data())
def test_a_crop_is_found_again_from_its_corners(grid, data):
    starts = [data.draw(st.integers(0, size - 1)) for size in grid.shape]
    box = as_box(
        starts, [data.draw(st.integers(start + 1, size)) for start, size in zip(starts, grid.shape, strict=True)]
    )
    assert grid.box_around(grid.cropped(box).corners_lps()) == box
    assert grid.box_around(grid.cropped(box).corners_lps(), margin=40) == whole_box(grid.shape)


def test_arrays_run_k_j_i_and_headers_i_j_k():
    grid = Grid.from_ijk((10, 20, 30), np.diag([0.5, 1, 4, 1]))
    assert grid.shape == (30, 20, 10)
    assert grid.to_lps([1, 0, 0]).tolist() == [0, 0, 4]
    assert grid.spacing_ijk.tolist() == [0.5, 1, 4]
    assert grid.thick_axis == 0


def test_points_beside_the_grid_give_no_box():
    assert Grid.axis_aligned((4, 4, 4)).box_around([[9, 0, 0], [12, 3, 3]], margin=20) is None


@pytest.mark.parametrize("diagonal", [(1, 0, 1, 1), (1, np.nan, 1, 1)])
def test_degenerate_geometry_is_refused(diagonal):
    with pytest.raises(SuperResolutionError, match="geometry"):
        Grid((2, 2, 2), np.diag(diagonal))

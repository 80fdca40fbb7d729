import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume


class Scanner:
    """Scans anatomy on a 1 mm grid in any orientation, by another route than the fit's: scipy's spline resampling."""

    def __init__(self, anatomy):
        self.anatomy = np.asarray(anatomy, np.float32)
        self.grid = Grid.axis_aligned(self.anatomy.shape)
        self.centre = self.grid.corners_lps().mean(axis=0)

    def rigid(self, degrees=(0, 0, 0), shift=(0, 0, 0)):
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        matrix[:3, 3] = self.centre + shift - matrix[:3, :3] @ self.centre
        return matrix

    def sample(self, grid):
        mapping = grid.index_map_to(self.grid)
        return ndimage.affine_transform(self.anatomy, mapping, output_shape=grid.shape, mode="reflect")

    def scan(self, name, turn=(0, 0, 0), shift=(0, 0, 0), *, spacing=(4, 1, 1), extent=48, motion=None, **profile):
        """Slices along k, turned and shifted about the centre. `motion` moves the patient, and not the header."""
        grid = Grid.axis_aligned(np.rint(np.divide(extent, spacing)), spacing)
        grid = grid.moved(self.rigid(turn, shift) @ self.rigid(shift=self.centre - grid.corners_lps().mean(axis=0)))
        fine = grid.with_spacing(np.minimum(spacing, 1))
        fine = fine.cropped(as_box((-8, 0, 0), np.add(fine.shape, (8, 0, 0))))
        anatomy = self.sample(fine if motion is None else fine.moved(motion))
        acquisition = Acquisition.named(grid, profile.get("profile", "gaussian"), profile.get("thickness"))
        return Volume(acquisition.observe(anatomy, fine), grid, name)

    def orthogonal(self, **options):
        turns = {"axial": (0, 0, 0), "coronal": (90, 0, 0), "sagittal": (0, 90, 0)}
        return [self.scan(name, turn, **options) for name, turn in turns.items()]

    def gain(self, result, first, where=...):
        """In dB, over cubic B-spline interpolation of the first scan."""
        truth = self.sample(result.grid)
        errors = [
            (voxels - truth)[where] for voxels in (resample(first.voxels, first.grid, result.grid), result.voxels)
        ]
        return 10 * np.log10(np.mean(errors[0] ** 2) / np.mean(errors[1] ** 2))


@pytest.fixture(scope="session")
def make_scanner():
    return Scanner


@pytest.fixture(scope="session")
def scanner():
    """With a generated head of 48 mm."""
    return Scanner(ndimage.gaussian_filter(make_phantom((48, 48, 48)).voxels, 0.5))

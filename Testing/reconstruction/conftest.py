import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.slices import AcquiredSlices
from SuperResolutionLib.volume.volume import Volume


class Scanner:
    """Scans anatomy on a 1 mm grid in any orientation, by another route than the fit's: scipy's spline resampling."""

    def __init__(self, anatomy):
        self.anatomy = np.asarray(anatomy, np.float32)
        self._spline = ndimage.spline_filter(self.anatomy, output=np.float32, mode="reflect")
        self.grid = Grid.axis_aligned(self.anatomy.shape)
        self.centre = self.grid.corners_lps().mean(axis=0)

    def rigid(self, degrees=(0, 0, 0), shift=(0, 0, 0)):
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        matrix[:3, 3] = self.centre + shift - matrix[:3, :3] @ self.centre
        return matrix

    def sample(self, grid):
        mapping = grid.index_map_to(self.grid)
        return ndimage.affine_transform(self._spline, mapping, output_shape=grid.shape, mode="reflect", prefilter=False)

    def scan(self, name, turn=(0, 0, 0), shift=(0, 0, 0), *, spacing=(4, 1, 1), extent=48, motion=None, **profile):
        """Slices along k, turned and shifted about the centre. `motion` moves the patient, and not the header."""
        grid = Grid.axis_aligned(np.rint(np.divide(extent, spacing)), spacing)
        grid = grid.moved(self.rigid(turn, shift) @ self.rigid(shift=self.centre - grid.corners_lps().mean(axis=0)))
        fine = grid.with_spacing(np.minimum(spacing, 1))
        fine = fine.cropped(as_box((-8, 0, 0), np.add(fine.shape, (8, 0, 0))))
        anatomy = self.sample(fine if motion is None else fine.moved(motion))
        acquisition = Acquisition.named(grid, profile.get("profile", "gaussian"), profile.get("thickness"))
        return Volume(acquisition.forward(anatomy, fine), grid, name)

    def uneven_scan(self, tilt=0, turn=(0, 0, 0)):
        """Slices of 3 mm and then of 6 mm, on a table that travels `tilt` degrees off their normal."""
        positions = np.r_[0:7, 7.5:15:2]
        thicknesses = np.where(positions < 7, 3.0, 6.0)
        matrix = Grid.axis_aligned((16, 48, 48), (3, 1, 1)).index_to_lps.copy()
        matrix[1, 0] = 3 * np.tan(np.radians(tilt))
        grid = Grid((16, 48, 48), matrix)
        grid = grid.moved(self.rigid(turn) @ self.rigid(shift=self.centre - grid.corners_lps().mean(axis=0)))
        normal, offsets = self.rigid(turn)[:3, 2], np.linspace(-1.2, 1.2, 25)
        slices = []
        for position, thickness in zip(positions, thicknesses, strict=True):
            origins = grid.to_lps([position, 0, 0]) + np.outer(offsets * thickness, normal)
            planes = [Grid((1, 48, 48), np.column_stack([grid.index_to_lps[:, :3], [*at, 1]])) for at in origins]
            weights = np.exp(-4 * np.log(2) * offsets**2)
            slices.append(np.average([self.sample(plane)[0] for plane in planes], 0, weights))
        along_k = thicknesses / np.cos(np.radians(tilt))
        return Volume(AcquiredSlices(np.array(slices, np.float32), positions, 16, along_k), grid, "uneven")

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

"""Fit the uncertainty's model to the errors that the methods make on simulated scans of fine volumes.

    python benchmarks/fit_uncertainty.py FOLDER

It rewrites SuperResolutionLib/reconstruction/uncertainty/model.safetensors. Run it after changing a method or the
built-in weights, and only on volumes that are never scored.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.evaluation.exams import Simulation
from SuperResolutionLib.evaluation.metrics import coverage
from SuperResolutionLib.output_grid import on_grid
from SuperResolutionLib.reconstruction.uncertainty.evidence import CONDITIONS
from SuperResolutionLib.reconstruction.uncertainty.model import (
    MODEL_FILE,
    Uncertainty,
    VarianceModel,
    relative_to_level,
)
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import as_box, box_shape

EDGE = 64
"""Of the blocks that are scanned, in voxels."""
SAMPLES = 2000
"""Voxels of each exam."""
HIDDEN, STEPS, BATCH = 24, 6000, 2048
EMPHASIS = 0.4
"""A voxel counts as its variance to this power, since users look where the errors are large."""
LEAST_SQUARE = 1e-7
"""Added to each squared error, so that exactly empty background does not draw the fit to itself."""
KINDS = ["thick"] * 12 + ["coarse"] * 4 + ["merge"] * 3 + ["guided"] * 2
"""Of exams, in the proportions in which they are drawn."""


def random_block(volume, random):
    """Of three, the one with the middle contrast, since neither air nor the busiest anatomy is typical."""
    size = np.minimum(volume.grid.shape, EDGE)
    starts = random.integers(0, volume.grid.shape - size + 1, (3, 3))
    return sorted((as_box(start, start + size) for start in starts), key=lambda box: volume.voxels[box].std())[1]


def random_simulation(kind, fine, random):
    def scanner(axis, ratio):
        scale = np.where(np.arange(3) == axis, min(ratio, fine.grid.shape[2 - axis] / 5), 1)
        return replace(shared, scale=tuple(scale.tolist()))

    shared = Degradation(
        profile=str(random.choice(["gaussian", "box"])),
        gap=float(random.choice([0, 0, 0.1, 0.25])),
        noise=float(random.choice([0, 0, 0.003, 0.01, 0.02])),
        seed=int(random.integers(2**31)),
    )
    axes, header = random.permutation(3), bool(random.random() < 0.6)
    if kind == "coarse":
        scale = random.uniform(1.4, 4) * np.where(random.random() < 0.7, 1, random.uniform(0.75, 1.5, 3))
        profile = str(random.choice(["gaussian", "box", "sinc"]))
        return Simulation([replace(shared, scale=tuple(scale.tolist()), profile=profile, gap=0)], header=header)
    if kind == "thick":
        thick = scanner(axes[0], np.exp(random.uniform(np.log(1.3), np.log(13))))
        return Simulation([replace(thick, zero_fill=2 if random.random() < 0.1 else 1)], header=header)
    ratio = random.uniform(3, 9)
    if kind == "guided":
        return Simulation([scanner(axes[0], ratio)], [scanner(axes[1], ratio)][: random.integers(2)], header)
    motion = float(random.choice([0, 0, 0, 1]))
    series = [replace(scanner(axis, ratio), slice_motion=motion) for axis in axes[: random.integers(2, 4)]]
    return Simulation(series, header=header, misalignment=float(random.choice([0, 1])))


def exams(folder, count, random):
    """Each with the method that solves it."""
    volumes = [io.read_volume(path) for path in io.find_volumes(folder)]
    pairs = [(a, b) for a in volumes for b in volumes if a is not b and are_contrasts(a, b)]
    for number in range(count):
        kind = str(random.choice([kind for kind in KINDS if pairs or kind != "guided"]))
        fine, *guides = pairs[random.integers(len(pairs))] if kind == "guided" else [volumes[number % len(volumes)]]
        box = random_block(fine, random)
        fine, guides = fine.cropped(box), [guide.cropped(box) for guide in guides]
        methods = ["auto"] if kind in ("merge", "guided") else ["auto"] * 5 + ["edge"] * 2 + ["linear", "spline"]
        exam = random_simulation(kind, fine, random).exam(fine, guides)
        if kind == "merge" and random.random() < 0.4:
            exam = replace(exam, scans=[exam.scans[0], *(part_of(scan, random) for scan in exam.scans[1:])])
        yield exam, str(random.choice(methods))


def part_of(scan, random):
    """Further series often cover less than the first."""
    size = np.where(np.arange(3) == random.integers(3), np.ceil(np.multiply(scan.grid.shape, 0.6)), scan.grid.shape)
    return scan.cropped(as_box((0, 0, 0), size))


def are_contrasts(first, second):
    """MRIs on one grid whose names end alike, as mr_t1_stroke and mr_flair_stroke do."""
    words = [Path(volume.name).name.split("_") for volume in (first, second)]
    is_named_so = words[0][0] == words[1][0] == "mr" and words[0][-1] == words[1][-1]
    return is_named_so and first.grid.box_of(second.grid) is not None


def examples(exam, method, random):
    """[row, voxel], for some voxels of each tile: the squared error, and then what `variances` reads."""
    found = []

    def record(self, volume, operators, tile, part):
        evidence, intensity = self.evidence(volume, operators, tile), self.scans[0].intensity
        box = exam.truth.grid.box_of(self.grid.cropped(tile).cropped(part))
        errors = volume[part] - torch.from_numpy(intensity.normalise(exam.truth.voxels[box]))
        places = np.arange(errors.numel()) if exam.scored is None else np.flatnonzero(exam.scored[box])
        chosen = random.choice(places, SAMPLES)
        local = (evidence.on_voxels(feature, part) for feature in evidence.local)
        k, j, i = evidence.between_slices
        maps = [errors.square(), (k[:, None, None] + j[:, None] + i)[part], *local]
        rows = torch.stack([each.reshape(-1)[chosen] for each in maps])
        constants = torch.tensor([evidence.inferred_share, evidence.noise, *evidence.conditions], dtype=torch.float32)
        found.append(torch.cat([rows[:2], constants[:, None].expand(-1, SAMPLES), rows[2:]]))
        return volume.new_zeros(box_shape(part))

    request = on_grid(Request(method, device="cpu", content="scan", uncertainty=True), exam.truth.grid)
    with mock.patch.object(Uncertainty, "of_tile", record):
        try:
            pipeline.enlarge(exam.scans, request, guides=exam.guides)
        except SuperResolutionError as error:  # a small block can show too little to be aligned
            print(f"Left out a block of {exam.truth.name}: {error}")
    return found


def variances(model, rows):
    _, between, share, noise = rows[:4]
    variance, rise = model.variance(rows[4 + CONDITIONS :], rows[4 : 4 + CONDITIONS], share, noise)
    return variance * (rise * between).exp()


def fitted(rows):
    """By the likelihood of Gaussian errors. The weights that are learnt act on standardised inputs."""
    torch.manual_seed(0)
    inputs = [relative_to_level(rows[4 + CONDITIONS :])[0], rows[4 : 4 + CONDITIONS]]
    limits = [
        torch.tensor(np.quantile(each, [0.001, 0.999], axis=1)[..., None], dtype=torch.float32) for each in inputs
    ]
    means, spreads = [each.mean(1, keepdim=True) for each in inputs], [each.std(1) + 1e-3 for each in inputs]
    shapes = [(HIDDEN, len(inputs[0])), (HIDDEN + 1, CONDITIONS), (HIDDEN + 1, 1), (1, HIDDEN), (1,)]
    learnt = [(0.1 * torch.randn(shape)).requires_grad_() for shape in shapes]

    def model():
        local, conditions = learnt[0] / spreads[0], learnt[1] / spreads[1]
        biases = learnt[2] - conditions @ means[1] - torch.cat([local @ means[0], torch.zeros(1, 1)])
        return VarianceModel(*limits, local, conditions, biases, *learnt[3:])

    optimiser = torch.optim.AdamW(learnt, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    by_voxel = rows.T.contiguous()
    for _ in range(STEPS):
        batch = by_voxel[torch.randint(len(by_voxel), (BATCH,))].T
        variance = variances(model(), batch)
        optimiser.zero_grad()
        weights = variance.detach() ** EMPHASIS
        (weights @ (variance.log() + (batch[0] + LEAST_SQUARE) / variance) / weights.sum()).backward()
        torch.nn.utils.clip_grad_norm_(learnt, 1.0)
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return VarianceModel(**{name: each.detach().contiguous() for name, each in model().tensors().items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="of fine volumes")
    parser.add_argument("--exams", type=int, default=336)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    parts = [part for each in exams(arguments.folder, arguments.exams, random) for part in examples(*each, random)]
    model = fitted(torch.cat(parts, dim=1))
    save_file(model.tensors(), MODEL_FILE)
    covered, held = np.array(
        [coverage(rows[0].sqrt().numpy(), variances(model, rows).sqrt().numpy()) for rows in parts]
    ).T
    low, middle, high = np.quantile(covered, [0.05, 0.5, 0.95])
    print(f"On the {len(parts)} blocks that it was fitted to, two deviations cover {middle:.0f}% of the voxels")
    print(f"({low:.0f} to {high:.0f}% in nine of ten), and the top tenth holds {np.nanmean(held):.0f}% of the error.")


if __name__ == "__main__":
    main()

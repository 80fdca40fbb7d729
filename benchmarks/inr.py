"""The two-factor field and its ablations beside the edge prior: on one scan, a merge and three contrasts.

    python benchmarks/inr.py [--edge 64] [--volume FILE] [--paper]     gains over B-spline in dB, and seconds for all
    python benchmarks/inr.py --lesions                                 how much of a guide's lesions shows in the result
    python benchmarks/inr.py --head                                    the time for the other benchmarks' head

The paper's recipe has its grid sizes, batches of 1000 and 50 epochs, and takes no guides.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import head
from inr_common import HEAD, TRAINING_VOLUMES, anatomy, gain, scan_of, timed

from SuperResolutionLib import pipeline
from SuperResolutionLib.request import INR_PARTS, Request

PLANES = ((4, 1, 1), (1, 4, 1), (1, 1, 4))
VARIANTS = {
    "edge prior": {"method": "edge"},
    "the field": {"method": "inr"},
    **{f"without {part}": {"inr_without": part} for part in INR_PARTS},
}


def enlarged(scans, guides=(), **options):
    request = Request(profile="gaussian", device="cpu", spacing=1, **options)
    return pipeline.enlarge(scans, request, guides=guides).volume.voxels


def contrasts(edge):
    return [anatomy(TRAINING_VOLUMES / f"mr_{name}_stroke.nii.gz", edge) for name in ("t2", "flair", "t1")]


def ablations(fine, edge, variants):
    exam = contrasts(edge)
    first, *guides = map(scan_of, exam, PLANES)
    jobs = {
        "4x slices": (fine, [scan_of(fine, PLANES[0])], ()),
        "2x all axes": (fine, [scan_of(fine, 2)], ()),
        "3 planes": (fine, [scan_of(fine, plane) for plane in PLANES], ()),
        "3 contrasts": (exam[0], [first], guides),
    }
    print(f"{'':22}{''.join(f'{name:>13}' for name in jobs)}{'seconds':>9}")

    def gains(options):
        return [
            np.nan if guides and "inr_preset" in options else gain(enlarged(scans, guides, **options), scans[0], truth)
            for truth, scans, guides in jobs.values()
        ]

    for name, options in variants.items():
        row, seconds = timed(gains, options)
        print(f"{name:22}{''.join(f'{each:+13.2f}' for each in row)}{seconds:9.1f}", flush=True)


def lesions(edge):
    """Balls of 3 to 8 mm and of 15% to 50% of the range, every 16 mm, in the T1 alone."""
    t2, flair, t1 = contrasts(edge)
    rng, indices = np.random.default_rng(0), np.moveaxis(np.indices(t1.grid.shape), 0, -1)
    places = [12 + 16 * np.array(at) + rng.uniform(-2, 2, 3) for at in np.ndindex(*[(edge - 8) // 16] * 3)]
    balls = [np.linalg.norm(indices - place, axis=-1) <= rng.choice([1.5, 2, 3, 4]) for place in places]
    shares = rng.choice([0.15, -0.15, 0.3, -0.3, 0.5], len(balls))

    def span(volume):
        return np.ptp(np.quantile(volume.voxels, [0.001, 0.999]))

    marked = replace(t1, voxels=(t1.voxels + span(t1) * np.tensordot(shares, balls, 1)).astype(np.float32))
    for method in ("auto", "inr"):
        for kind, ratios in (("fine", 1), ("thick", PLANES[2])):
            shown = []
            for truth, plane in ((t2, PLANES[0]), (flair, PLANES[1])):
                a, b = (enlarged([scan_of(truth, plane)], [scan_of(g, ratios)], method=method) for g in (t1, marked))
                shown += [
                    abs((b - a)[ball].mean() / share / span(truth)) for ball, share in zip(balls, shares, strict=True)
                ]
            over = np.mean(np.greater(shown, 0.05))
            print(
                f"{method}, {kind} guide, {len(shown)} lesions: "
                f"mean {np.mean(shown):.1%}, worst {max(shown):.0%}; {over:.0%} are over 5%",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edge", type=int, default=64, help="of the output, in voxels")
    parser.add_argument("--volume", type=Path, default=HEAD)
    for flag in ("--paper", "--lesions", "--head"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()

    fine = anatomy(arguments.volume, arguments.edge)
    enlarged([scan_of(fine, 2)], method="inr")  # so that no variant pays for the imports
    print(f"{torch.get_num_threads()} thread(s)")
    if arguments.lesions:
        lesions(arguments.edge)
    elif arguments.head:
        for method in ("edge", "inr"):
            print(f"{method}: {timed(pipeline.enlarge, [head()], Request(method, device='cpu'))[1]:.1f} s", flush=True)
    else:
        ablations(
            fine, arguments.edge, VARIANTS | ({"paper's recipe": {"inr_preset": "paper"}} if arguments.paper else {})
        )


if __name__ == "__main__":
    main()

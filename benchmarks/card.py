"""What jobs ask of a graphics card: torch calls, uploads and waits, and on a real card its time and busy share.

    python benchmarks/card.py [--gigabytes 16] [--only TEXT,TEXT]     counts, as for a card of that size; needs none
    python benchmarks/card.py --device cuda                           times, warm, from voxels to voxels

Counting runs the tiles on torch's meta device, which computes shapes only. A merge's calibration needs values, so it
is counted on the CPU, where it makes the same calls. Every operator that reaches torch's dispatcher is a call, views
included. A card's casts to half precision are not counted.
"""

import argparse
import sys
import time
from collections import Counter

import fusion
import torch
from common import ROOT, clinical_ct, head, large_ct, moving_stacks, three_heads

from SuperResolutionLib import pipeline
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request

sys.path.insert(0, str(ROOT))
from Testing.card import counted_as_for_a_card

JOBS = {
    "head": lambda: [head()],
    "large CT": lambda: [large_ct()],
    "clinical CT": lambda: [clinical_ct()],
    "merge": three_heads,
    "merge, turned": lambda: fusion.simulate(make_phantom((176,) * 3), 176, 1.0, 44),
    "merge, moving": moving_stacks,
}


def timed(volumes, device):
    """The best of three runs after a first, and the seconds for which the card was busy in one more."""
    inputs = Inputs.of(*volumes)
    plan, seconds = plan_for(inputs, Request(device=device)), []
    for _ in range(4):
        started = time.perf_counter()
        pipeline.run(plan, inputs)
        seconds.append(time.perf_counter() - started)
    with torch.profiler.profile() as profile:
        pipeline.run(plan, inputs)
    kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return seconds[0], min(seconds[1:]), sum(event.time_range.elapsed_us() for event in kernels) / 1e6, len(kernels)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=16)
    parser.add_argument("--only", default=",".join(JOBS).replace(", ", " "))
    parser.add_argument("--device")
    parser.add_argument("--most", type=int, default=0, help="also list this many of the commonest calls")
    arguments = parser.parse_args()
    columns = (
        ("first, s", "warm, s", "busy", "kernels") if arguments.device else ("calls", "no views", "uploads", "waits")
    )
    print(f"{'job':16}", *(f"{name:>9}" for name in columns))
    for name, make in JOBS.items():
        if name.replace(", ", " ") not in arguments.only.split(","):
            continue
        if arguments.device:
            first, warm, busy, kernels = timed(make(), arguments.device)
            print(f"{name:16} {first:9.2f} {warm:9.2f} {busy / warm:9.0%} {kernels:9}")
        else:
            counts = counted_as_for_a_card(make(), Request(), arguments.gigabytes * 1e9)
            numbers = counts.calls.total(), counts.calls.total() - counts.views, counts.uploads, counts.waits
            print(
                f"{name:16}", *(f"{number:9}" for number in numbers), *Counter(counts.calls).most_common(arguments.most)
            )


if __name__ == "__main__":
    main()

"""Weights between a network's and those that were fine-tuned from it, which keep more of what the first had learnt."""

import argparse
from pathlib import Path

import torch

from SuperResolutionLib.networks.loading import load_model
from SuperResolutionLib.networks.weights import save_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", help="its description and credits are kept")
    parser.add_argument("tuned")
    parser.add_argument("--share", type=float, required=True, help="of the way to the fine-tuned weights")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    first, tuned = load_model(arguments.first), load_model(arguments.tuned)
    with torch.no_grad():
        for own, other in zip(first.parameters(), tuned.parameters(), strict=True):
            own.lerp_(other, arguments.share)
    save_weights(first, arguments.output)


if __name__ == "__main__":
    main()

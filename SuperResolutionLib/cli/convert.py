"""Rewrite a checkpoint in the format of MTVNet's authors as a weights file, which any PyTorch opens safely."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from ..errors import SuperResolutionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--normalisation",
        choices=("quantiles", "min-max", "none"),
        help="how the training data was scaled, if not by each volume's extremes (min-max)",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.exists():
        raise SuperResolutionError(f"{arguments.output} exists; choose another name")
    from ..networks.loading import load_model
    from ..networks.weights import info_of, save_weights

    model = load_model(arguments.checkpoint)
    info = info_of(model)
    save_weights(model, arguments.output, replace(info, normalisation=arguments.normalisation or info.normalisation))
    return 0

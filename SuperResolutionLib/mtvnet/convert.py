"""Rewrite an authors' checkpoint as a weights file, which any supported PyTorch opens safely."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from ..errors import SuperResolutionError
from .loading import load_model
from .weights import CHOICES, info_of, save_weights


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m SuperResolutionLib.mtvnet.convert", description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--normalisation",
        choices=CHOICES["normalisation"],
        help="how the training data was scaled, if not by each volume's extremes (min-max)",
    )
    arguments = parser.parse_args(argv)
    if arguments.output.exists():
        parser.exit(1, f"{arguments.output} exists; choose another name\n")
    try:
        model = load_model(arguments.checkpoint)
        info = info_of(model)
        save_weights(
            model, arguments.output, replace(info, normalisation=arguments.normalisation or info.normalisation)
        )
    except (SuperResolutionError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()

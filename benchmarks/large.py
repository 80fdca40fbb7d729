"""Memory and time of `superres run --scale 4` into OME-Zarr, over a tenfold range of sizes.

    python benchmarks/large.py [--edge 256] [--weights FILE | --small-network] [--workers N] [--folder DIR]

The largest run turns EDGE^3 into (4 EDGE)^3 float32. With the built-in weights that takes over ten minutes on two
cores. --small-network uses an UNTRAINED network of the same kind with 8 channels: its output means nothing and its
speed is not the product's, but blocks, tiles, buffers and files are the same. The input is noise, so that no flat tile
is skipped. Memory is the largest sum, over the command and its workers, of resident memory.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import GIB, measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from SuperResolutionLib import io
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

SCALE = 4


def run(edge, options, folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, output = Path(scratch, "in.nrrd"), Path(scratch, "out.ome.zarr")
        voxels = np.random.default_rng(0).normal(1000, 100, (edge,) * 3).astype(np.float32)
        io.write_volume(Volume(voxels, Grid.axis_aligned(voxels.shape)), source)
        command = [sys.executable, "-m", "SuperResolutionLib.cli", "run", source, "-o", output, "-q"]
        measured = measure([*map(str, command), "--scale", str(SCALE), *options])
        result = io.open_source(output).frames[0]
        far_corner = result.voxels[(slice(-64, None),) * 3]
        assert (result.grid.shape, far_corner.dtype) == ((SCALE * edge,) * 3, np.float32)
        assert abs(far_corner.mean() - voxels[-16:, -16:, -16:].mean()) < 20
    return measured


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edge", type=int, default=256, help="of the largest input")
    network = parser.add_mutually_exclusive_group()
    network.add_argument("--weights")
    network.add_argument("--small-network", action="store_true")
    parser.add_argument("--workers", default="1")
    parser.add_argument("--folder", help="where to write; the largest run needs 5 GiB")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        weights = arguments.weights
        if arguments.small_network:
            from Testing.large.small_network import save_small_network

            weights = save_small_network(Path(folder, "small.safetensors"))
        print("network:", "small and UNTRAINED" if arguments.small_network else weights or "built in")
        options = ["--workers", arguments.workers, *(["--weights", str(weights)] if weights else [])]
        print(f"{'input':>8}{'output':>9}{'GiB':>7}{'seconds':>9}{'CPU s':>8}{'s a GiB':>9}{'peak GiB':>10}")
        rows = []
        for edge in (int(arguments.edge / share ** (1 / 3)) for share in (10, 3, 1)):
            seconds, processor_seconds, peak = run(edge, options, folder)
            size = 4 * (SCALE * edge) ** 3 / GIB
            rows.append((size, seconds))
            print(
                f"{edge:6}^3{SCALE * edge:7}^3{size:7.2f}{seconds:9.1f}{processor_seconds:8.1f}"
                f"{seconds / size:9.1f}{peak / GIB:10.2f}",
                flush=True,
            )
    size_ratio, time_ratio = np.divide(rows[-1], rows[0])
    print(f"{size_ratio:.1f} times the voxels took {time_ratio:.1f} times as long")


if __name__ == "__main__":
    main()

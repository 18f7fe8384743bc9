"""Takes a scan through an encoder written for spconv, and draws each stage's voxels from above.

    python examples/lidar_backbone.py scan.bin stages.png

The scan is float32 rows of x, y, z and intensity, as KITTI's are. The weights are random.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import tilery
import tilery.compat

tilery.compat.install("spconv")

import spconv.pytorch as spconv  # noqa: E402

BOUNDS = (-40, -40, -3, 40, 40, 5)  # In metres.


def stage(before: int, after: int, stride: int) -> spconv.SparseSequential:
    key = f"{after} channels"
    first = spconv.SubMConv3d if stride == 1 else spconv.SparseConv3d
    return spconv.SparseSequential(
        first(before, after, 3, stride, padding=1, indice_key=key if stride == 1 else None),
        torch.nn.BatchNorm1d(after),
        torch.nn.ReLU(),
        spconv.SubMConv3d(after, after, 3, indice_key=key),
        torch.nn.ReLU(),
    ).eval()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--columns", type=int, default=4, help="floats to a point")
    parser.add_argument("--voxel-size", type=float, default=0.05)
    args = parser.parse_args()
    if args.columns < 3 or args.scan.stat().st_size % (4 * args.columns) != 0:
        parser.error(f"{args.scan} is not whole points of {args.columns} floats; set --columns")
    points = torch.from_numpy(np.fromfile(args.scan, "<f4").reshape(-1, args.columns))
    voxels = tilery.voxelize(points, args.voxel_size, BOUNDS)
    print(f"{len(points)} points, {voxels.dropped} dropped")

    x = spconv.SparseConvTensor(voxels.features, voxels.indices, voxels.spatial_shape, 1)
    stages = [stage(args.columns, 16, 1), stage(16, 32, 2), stage(32, 64, 2), stage(64, 128, 2)]
    figure = Figure(figsize=(16, 4.6), layout="constrained")
    for number, axes in enumerate(figure.subplots(1, len(stages), sharex=True, sharey=True)):
        start = time.perf_counter()
        x = stages[number](x)
        title = f"{len(x.indices)} voxels, {x.features.shape[1]} channels"
        print(f"stage {number + 1}: {title}, {1e3 * (time.perf_counter() - start):.0f} ms")
        height, north, east = (x.indices[:, 1:] * args.voxel_size * 2**number).T
        axes.scatter(east + BOUNDS[0], north + BOUNDS[1], 0.2 * 2**number, height, linewidths=0)
        axes.set(title=title, xlabel="x (m)", aspect="equal")
    figure.savefig(args.picture, dpi=120)


if __name__ == "__main__":
    main()

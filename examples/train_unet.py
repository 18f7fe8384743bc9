"""Trains a small sparse U-Net to tell floors from walls in a scan, and plots its loss.

    python examples/train_unet.py scan.bin loss.png

The scan is float32 rows that begin with x, y and z, as KITTI's are. It needs no labels: a voxel's
class comes from the plane that fits its neighbours. The network sees only which cells are occupied.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import tilery
import tilery.compat

tilery.compat.install("spconv")

import spconv.pytorch as spconv  # noqa: E402

BOUNDS = (-40, -40, -3, 40, 40, 5)  # In metres.
CLASSES = ("level", "upright", "neither")


def label_by_geometry(indices: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """One convolution adds up the moments of the occupied cells within two steps of each voxel."""
    steps = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 3)  # (z, y, x) of each tap.
    terms = torch.cat([torch.ones(125, 1), steps], 1)
    weight = (terms[:, :, None] * terms[:, None]).reshape(125, 16).T.reshape(16, 5, 5, 5, 1)
    neighbours = tilery.sparse_map(indices, shape, 5, submanifold=True)
    sums = tilery.sparse_conv3d(torch.ones(len(indices), 1), weight.contiguous(), neighbours)
    moments = sums.view(-1, 4, 4) / sums[:, :1, None]
    spreads, axes = torch.linalg.eigh(moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:])
    is_plane = spreads[:, 0] < 0.3 * spreads[:, 1] - 0.01
    tilt = axes[:, 0, 0].abs()  # The z of the plane's normal.
    return torch.where(is_plane & (tilt > 0.8), 0, torch.where(is_plane & (tilt < 0.3), 1, 2))


def normalised(convolution: nn.Module) -> spconv.SparseSequential:
    return spconv.SparseSequential(convolution, nn.BatchNorm1d(convolution.out_channels), nn.ReLU())


class Level(spconv.SparseModule):
    """Goes down `depth` times, and joins what comes back up to its own features."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        same, down, wider = f"same {depth}", f"down {depth}", channels + 16
        self.before = normalised(spconv.SubMConv3d(channels, channels, 3, indice_key=same))
        self.below = None
        if depth > 0:
            self.below = spconv.SparseSequential(
                normalised(spconv.SparseConv3d(channels, wider, 2, 2, indice_key=down)),
                Level(wider, depth - 1),
                normalised(spconv.SparseInverseConv3d(wider, channels, 2, indice_key=down)),
            )
            self.after = normalised(spconv.SubMConv3d(2 * channels, channels, 3, indice_key=same))

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        x = self.before(x)
        return x if self.below is None else self.after(spconv.JoinTable()([x, self.below(x)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--columns", type=int, default=4, help="floats to a point")
    parser.add_argument("--voxel-size", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    if args.columns < 3 or args.scan.stat().st_size % (4 * args.columns) != 0:
        parser.error(f"{args.scan} is not whole points of {args.columns} floats; set --columns")
    points = torch.from_numpy(np.fromfile(args.scan, "<f4").reshape(-1, args.columns))
    voxels = tilery.voxelize(points, args.voxel_size, BOUNDS)
    if len(voxels.indices) < 100:
        parser.error(f"{args.scan} has only {len(voxels.indices)} voxels within {BOUNDS}")
    labels = label_by_geometry(voxels.indices, voxels.spatial_shape)
    print(*(f"{name}: {int((labels == i).sum())}" for i, name in enumerate(CLASSES)), sep=", ")

    torch.manual_seed(0)
    held_out = torch.rand(len(labels)) < 0.2
    x = spconv.SparseConvTensor(torch.ones(len(labels), 1), voxels.indices, voxels.spatial_shape, 1)
    model = spconv.SparseSequential(
        normalised(spconv.SubMConv3d(1, 16, 3, indice_key="same 2")),
        Level(16, 2),
        spconv.SubMConv3d(16, len(CLASSES), 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    history = []
    for step in range(args.steps):
        scores = model(x).features
        losses = nn.functional.cross_entropy(scores, labels, reduction="none")
        optimizer.zero_grad()
        losses[~held_out].mean().backward()
        optimizer.step()
        history.append([losses[part].mean().item() for part in (~held_out, held_out)])
        if step % 20 == 0 or step == args.steps - 1:
            right = (scores.argmax(1) == labels)[held_out].float().mean()
            print(f"step {step}: loss {history[-1][0]:.3f}, held-out voxels right {right:.0%}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.reshape(history, (-1, 2)), label=["trained voxels", "held-out voxels"])
    axes.set(xlabel="step", ylabel="cross-entropy", ylim=(0, None))
    axes.legend()
    figure.savefig(args.picture, dpi=120)


if __name__ == "__main__":
    main()

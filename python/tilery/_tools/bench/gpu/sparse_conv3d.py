"""The SECOND-style encoder in float16, with all of its maps."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tilery._tools.bench.backbone import second_backbone
from tilery._tools.bench.gpu.measure import normal, relative_error
from tilery._tools.bench.sparse_conv3d import Voxels, read_scans, simulated_scan
from tilery._tools.bench.sparse_peers import TorchForm
from tilery._tools.bench.workload import Peer, Setup, Workload
from tilery.compat import spconv


def _set_up(voxels: Callable[[], Voxels]) -> Setup:
    indices = torch.from_numpy(voxels()).cuda()
    batch, *shape = (indices.max(0).values + 1).tolist()
    features = normal(len(indices), 4, dtype=torch.float16)
    x = spconv.SparseConvTensor(features, indices, [max(shape[0], 41), *shape[1:]], batch)
    model = second_backbone(torch, spconv).cuda().half()
    with torch.no_grad():  # Or twelve layers would shrink the features out of float16's range.
        for layer in model:
            if hasattr(layer, "subm"):
                layer.weight *= 4
    plain = TorchForm(torch, "cuda")
    expected = plain.run(copy.deepcopy(model).double(), x.replace_feature(features.double()))

    def error_of(result: Any) -> float:
        same_voxels = torch.equal(result.indices.long(), expected.indices)
        return relative_error(result.features, expected.features) if same_voxels else np.inf

    return Setup(
        call=partial(model, x),
        plan=None,
        work={"voxels": len(indices)},
        error_of=error_of,
        tolerance=12 * 2**-11,  # Half a step of float16 in each layer.
        peers=[Peer(TorchForm.NAME, "torch", lambda _: partial(plain.run, model, x))],
        waits=True,
    )


def _simulated_batch() -> Voxels:
    scan = simulated_scan()
    return np.concatenate([scan, scan + np.array([1, 0, 0, 0], np.int32)])[:120_000]


def generated() -> list[Workload]:
    name = "SECOND backbone, 120,000 voxels, float16"
    return [Workload("sparse_conv3d", name, partial(_set_up, _simulated_batch))]


def from_clouds(paths: Sequence[Path], columns: int | None, voxel_size: float) -> list[Workload]:
    return [
        Workload(
            "sparse_conv3d", f"{name}: SECOND backbone, float16", partial(_set_up, indices.copy)
        )
        for name, indices in read_scans(paths, columns, voxel_size)
    ]

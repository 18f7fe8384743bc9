"""Maps and convolutions with a 3 x 3 x 3 kernel."""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._arrays import to_torch
from tilery._bench import workload as common
from tilery._bench.workload import Call, Peer, Setup, Workload
from tilery._files.clouds import occupied_voxels, read_points

Voxels = NDArray[np.int32]


@cache
def simulated_scan() -> Voxels:
    """A spinning 64-beam scanner in a walled yard, at 5 cm."""
    turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, 2048), np.radians(np.linspace(-25, 3, 64)))
    rays = np.stack([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)], -1)
    to_surface = np.array([9.0, 6.0, 1.7]) / np.maximum(np.abs(rays), 1e-9)
    distance = to_surface.min(axis=-1) + np.random.default_rng(0).normal(0, 0.02, turn.shape)
    return occupied_voxels((rays * distance[..., None]).reshape(-1, 3), 0.05)


def geometry_of(indices: Voxels, stride: int) -> dict[str, Any]:
    return {
        "indices": indices,
        "spatial_shape": (indices[:, 1:].max(axis=0) + 1).tolist(),
        "kernel_size": 3,
        "stride": stride,
        "padding": 1,
        "dilation": 1,
        "submanifold": stride == 1,
    }


def _set_up_map(voxels: Callable[[], Voxels], stride: int) -> Setup:
    geometry = geometry_of(voxels(), stride)
    out_indices, pairs = _core.reference_map(geometry)

    def error_of(found: tilery.SparseMap) -> float:
        same = found.num_pairs == pairs and np.array_equal(found.out_indices, out_indices)
        return 0 if same else math.inf

    written = out_indices.nbytes + 8 * pairs
    return Setup(partial(tilery.sparse_map, **geometry), None, {"write": written}, error_of)


def _gather_matmul_scatter(indices: Voxels, features: Any, weight: Any, torch: Any) -> Call:
    """Its pairs are found beforehand, as ours are."""
    cells = indices[:, 1:].astype(np.int64) + 1
    sides = cells.max(axis=0) + 2
    steps = np.array([sides[1] * sides[2], sides[2], 1])
    keys = cells @ steps
    order = np.argsort(keys)
    rows, kernel = to_torch(torch, features), to_torch(torch, weight)
    taps = []
    for d, h, w in itertools.product(range(3), repeat=3):
        wanted = keys + np.array([d - 1, h - 1, w - 1]) @ steps
        found = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
        live = np.flatnonzero(keys[found] == wanted)
        matrix = kernel[:, d, h, w].t().contiguous()
        taps.append((torch.from_numpy(found[live]), torch.from_numpy(live), matrix))
    centre = taps.pop(13)[2]

    def call() -> Any:
        out = rows @ centre
        for inputs, outputs, matrix in taps:
            out.index_add_(0, outputs, rows.index_select(0, inputs) @ matrix)
        return out

    return call


def _set_up_conv(voxels: Callable[[], Voxels], channels: int, dtype: str) -> Setup:
    rng = np.random.default_rng(0)
    indices = voxels()
    geometry = geometry_of(indices, 1)
    neighbours = tilery.sparse_map(**geometry)
    features = common.random_floats(rng, (len(indices), channels), dtype)
    weight = common.random_floats(rng, (channels, 3, 3, 3, channels), dtype)
    out = np.empty_like(features)

    products = neighbours.num_pairs * channels**2
    step = common.sampling_step(4 * products)
    operands = {"features": features, "weight": weight, "sparse_map": neighbours}
    exact = {"out": np.zeros(out.shape, np.float64)}
    expected = _core.reference("sparse_conv3d", geometry | operands | exact, step)[::step]
    peer = partial(_gather_matmul_scatter, indices, features, weight)
    return Setup(
        call=partial(tilery.sparse_conv3d, features, weight, neighbours, out=out),
        plan=tilery.plan_sparse_conv3d(
            neighbours, in_channels=channels, out_channels=channels, dtype=dtype
        ),
        work={dtype: 2.0 * products},
        error_of=lambda result: common.relative_error(result[::step], expected),
        tolerance=common.float_tolerance(dtype, 27 * channels),
        peers=[Peer("PyTorch gather-matmul-scatter", "torch", peer)],
    )


def _set_up_pairs(voxels: Callable[[], Voxels]) -> Setup:
    indices = voxels()
    shape = (indices[:, 1:].max(axis=0) // 2 + 1).tolist()
    arguments: dict[str, Any] = {"indices": indices, "kernel_size": 3, "stride": 2, "padding": 1}
    arguments["out_spatial_shape"] = shape
    expected = _core.reference("sparse_conv3d_pairs", arguments, 1)
    out = (np.empty_like(expected[0]), np.empty_like(expected[1]))
    return Setup(
        call=partial(tilery.sparse_conv3d_pairs, **arguments, out=out),
        plan=tilery.plan_sparse_conv3d_pairs(num_voxels=len(indices), kernel_size=3),
        work={"write": sum(array.nbytes for array in out)},
        error_of=lambda result: max(map(common.relative_error, result, expected)),
    )


def _workloads(source: str, voxels: Callable[[], Voxels]) -> list[Workload]:
    set_ups = {
        "submanifold map": partial(_set_up_map, voxels, 1),
        "stride-2 map": partial(_set_up_map, voxels, 2),
        "16 channels, float32": partial(_set_up_conv, voxels, 16, "float32"),
        "64 channels, float32": partial(_set_up_conv, voxels, 64, "float32"),
        "128 channels, bfloat16": partial(_set_up_conv, voxels, 128, "bfloat16"),
    }
    return [Workload("sparse_conv3d", source + name, set_up) for name, set_up in set_ups.items()]


def generated() -> list[Workload]:
    pairs = Workload("sparse_conv3d", "stride-2 pair slots", partial(_set_up_pairs, simulated_scan))
    return [*_workloads("", simulated_scan), pairs]


def from_cloud(path: Path, columns: int | None, voxel_size: float) -> list[Workload]:
    indices = occupied_voxels(read_points(path, columns), voxel_size)
    return _workloads(f"{path.name.split('.')[0]}: ", lambda: indices)

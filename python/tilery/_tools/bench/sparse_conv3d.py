"""Maps and convolutions with a 3 x 3 x 3 kernel."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._ops._arrays import to_torch
from tilery._tools.bench import backbone, sparse_training
from tilery._tools.bench import workload as common
from tilery._tools.bench.sparse_peers import TorchForm
from tilery._tools.bench.workload import Call, Peer, Setup, Workload
from tilery._tools.files.clouds import occupied_voxels, read_points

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


def _spconv_map(geometry: dict[str, Any], package: Any) -> Call:
    torch, ops = map(importlib.import_module, ("torch", "spconv.pytorch.ops"))
    indices = geometry["indices"]
    sizes = ([geometry[name]] * 3 for name in ("kernel_size", "stride", "padding", "dilation"))
    grid = (torch.from_numpy(indices), int(indices[:, 0].max()) + 1, geometry["spatial_shape"])
    return partial(
        ops.get_indice_pairs, *grid, ops.ConvAlgo.Native, *sizes, [0] * 3, geometry["submanifold"]
    )


def _set_up_map(voxels: Callable[[], Voxels], stride: int) -> Setup:
    geometry = geometry_of(voxels(), stride)
    out_indices, pairs = _core.reference_map(geometry)

    def error_of(found: Any) -> float:
        if isinstance(found, tilery.SparseMap):
            same = found.num_pairs == pairs and np.array_equal(found.out_indices, out_indices)
        else:  # spconv's outputs are in another order.
            same = np.array_equal(np.unique(found[0], axis=0), np.unique(out_indices, axis=0))
        return 0 if same else math.inf

    return Setup(
        call=partial(tilery.sparse_map, **geometry),
        plan=None,
        work={"voxels": len(geometry["indices"])},
        error_of=error_of,
        peers=[Peer("spconv", "spconv", partial(_spconv_map, geometry), "torch")],
    )


def _gather_matmul_scatter(
    geometry: dict[str, Any], features: Any, weight: Any, torch: Any
) -> Call:
    """Its pairs are found beforehand, as ours are."""
    form = TorchForm(torch)
    pairs = form.submanifold_pairs(torch.from_numpy(geometry["indices"]), geometry["spatial_shape"])
    return partial(
        form.convolve, to_torch(torch, features), to_torch(torch, weight), pairs, len(features)
    )


def _spconv_layer(geometry: dict[str, Any], features: Any, weight: Any, package: Any) -> Call:
    torch, spconv = map(importlib.import_module, ("torch", "spconv.pytorch"))
    layer = spconv.SubMConv3d(len(weight), len(weight), 3, bias=False, indice_key="kept").eval()
    layer.weight = torch.nn.Parameter(torch.from_numpy(weight), requires_grad=False)
    indices, rows = torch.from_numpy(geometry["indices"]), torch.from_numpy(features)
    x = spconv.SparseConvTensor(
        rows, indices, geometry["spatial_shape"], int(indices[:, 0].max()) + 1
    )
    with_pairs = layer(x).replace_feature(rows)
    return lambda: layer(with_pairs).features


def _set_up_conv(voxels: Callable[[], Voxels], channels: int, dtype: str) -> Setup:
    rng = np.random.default_rng(0)
    indices = voxels()
    geometry = geometry_of(indices, 1)
    neighbours = tilery.sparse_map(**geometry)
    features = common.random_floats(rng, (len(indices), channels), dtype)
    weight = common.random_floats(rng, (channels, 3, 3, 3, channels), dtype)
    out = common.aligned(features)

    products = neighbours.num_pairs * channels**2
    step = common.sampling_step(4 * products)
    operands = {"features": features, "weight": weight, "sparse_map": neighbours}
    exact = {"out": np.zeros(out.shape, np.float64)}
    expected = _core.reference("sparse_conv3d", geometry | operands | exact, step)[::step]
    given = (geometry, features, weight)
    peers = [Peer(TorchForm.NAME, "torch", partial(_gather_matmul_scatter, *given))]
    if dtype == "float32":
        peers.append(Peer("spconv", "spconv", partial(_spconv_layer, *given), "torch"))
    return Setup(
        call=partial(tilery.sparse_conv3d, features, weight, neighbours, out=out),
        plan=tilery.plan_sparse_conv3d(
            neighbours, in_channels=channels, out_channels=channels, dtype=dtype
        ),
        work={dtype: 2.0 * products},
        error_of=lambda result: common.relative_error(result[::step], expected),
        tolerance=common.float_tolerance(dtype, 27 * channels),
        peers=peers,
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


def _shuffled(voxels: Callable[[], Voxels]) -> Voxels:
    return np.random.default_rng(0).permutation(voxels())


def _workloads(source: str, in_order: Callable[[], Voxels]) -> list[Workload]:
    features = [(c, "float32") for c in (16, 64, 128)] + [(c, "bfloat16") for c in (64, 128)]
    tour = ("submanifold map", "stride-2 map", "16 channels, float32", "64 channels, bfloat16")
    workloads = []
    for note, voxels in (("", in_order), (", shuffled", partial(_shuffled, in_order))):
        set_ups = {
            "submanifold map": partial(_set_up_map, voxels, 1),
            "stride-2 map": partial(_set_up_map, voxels, 2),
            **{f"{c} channels, {t}": partial(_set_up_conv, voxels, c, t) for c, t in features},
        }
        if importlib.util.find_spec("torch"):
            set_ups["SECOND backbone"] = partial(backbone.set_up, voxels)
            set_ups["64 channels, gradients"] = partial(
                sparse_training.set_up_gradients, voxels, 64
            )
            set_ups["SECOND training step"] = partial(sparse_training.set_up_step, voxels)
            if not note:
                set_ups["dense"] = partial(sparse_training.set_up_dense, voxels)
        for name, set_up in set_ups.items():
            workloads.append(
                Workload("sparse_conv3d", source + name + note, set_up, name + note in tour)
            )
    return workloads


def generated() -> list[Workload]:
    pairs = Workload("sparse_conv3d", "stride-2 pair slots", partial(_set_up_pairs, simulated_scan))
    return [*_workloads("", simulated_scan), pairs]


def read_scans(
    paths: Sequence[Path], columns: int | None, voxel_size: float
) -> list[tuple[str, Voxels]]:
    """Each scan; and, if there are several, a batch of them in turn of about 120,000 voxels."""
    scans = [occupied_voxels(read_points(path, columns), voxel_size) for path in paths]
    inputs = [(path.name.split(".")[0], scan) for path, scan in zip(paths, scans, strict=True)]
    if len(scans) > 1:
        count = min(max(round(120_000 / np.mean([len(scan) for scan in scans])), 2), 64)
        batch = [scans[i % len(scans)] + np.array([i, 0, 0, 0], np.int32) for i in range(count)]
        inputs.append((f"batch of {count}", np.concatenate(batch)))
    return inputs


def from_clouds(paths: Sequence[Path], columns: int | None, voxel_size: float) -> list[Workload]:
    inputs = read_scans(paths, columns, voxel_size)
    return [w for name, indices in inputs for w in _workloads(f"{name}: ", indices.copy)]

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

import tilery
from tilery._ops._types import Target
from tilery._tools.bench import sparse_conv3d as bench
from tilery._tools.bench.workload import Workload
from tilery._tools.cli import options
from tilery._tools.files.clouds import occupied_voxels, read_points
from tilery._tools.files.tensors import Tensors
from tilery._tools.operators._record import Command, FileFlag, Operator, PlanAndInputs, Vendor
from tilery._tools.operators._signatures import passing_on, those_for
from tilery._tools.sweep.shapes import Problem, Shapes, span


@passing_on(tilery.sparse_conv3d, tilery.sparse_map, but=["sparse_map"])
def _run(*, kernel_size: Any = None, **arguments: Any) -> Tensors:
    """Writes out, out_indices and out_shape. The default kernel size is the weight's."""
    if kernel_size is None:
        kernel_size = arguments["weight"].shape[1:-1] or 1
    geometry = those_for(tilery.sparse_map, arguments)
    neighbours = tilery.sparse_map(kernel_size=kernel_size, **geometry)
    operands = those_for(tilery.sparse_conv3d, arguments)
    return {
        "out": tilery.sparse_conv3d(sparse_map=neighbours, **operands),
        "out_indices": neighbours.out_indices,
        "out_shape": np.array(neighbours.out_shape),
    }


@passing_on(tilery.sparse_conv3d_pairs)
def _run_pairs(*, stride: Any = 1, padding: Any = 0, **arguments: Any) -> Tensors:
    """Writes indices_out and indices_pair."""
    keys, coordinates = tilery.sparse_conv3d_pairs(stride=stride, padding=padding, **arguments)
    return {"indices_out": keys, "indices_pair": coordinates}


def _plan(
    *,
    in_channels: Any,
    out_channels: Any,
    dtype: Any = "float32",
    cloud: Path | None = None,
    cloud_columns: int | None = None,
    voxel_size: Any = 0.05,
    kernel_size: Any = 3,
    stride: Any = 1,
    padding: Any = 1,
    submanifold: Any = False,
    target: Target,
) -> PlanAndInputs:
    """A plan that gives each core an equal share of a point cloud's live pairs."""
    if cloud:
        voxels = occupied_voxels(read_points(cloud, cloud_columns), voxel_size)
    else:
        voxels = bench.simulated_scan()
    given = {"kernel_size": kernel_size, "padding": padding, "submanifold": submanifold}
    neighbours = tilery.sparse_map(**bench.geometry_of(voxels, stride) | given)
    plan = tilery.plan_sparse_conv3d(
        neighbours, in_channels=in_channels, out_channels=out_channels, dtype=dtype, target=target
    )
    return plan, {"sparse_map": neighbours}


def _plan_index_stage(own: Problem, target: Target) -> tilery.Plan:
    return tilery.plan_sparse_conv3d_pairs(
        num_voxels=own["num_inputs"], kernel_size=own["kernel_size"], target=target
    )


def _add_cloud_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--voxel-size", type=float, default=0.05, help="in a cloud's units (default: 0.05)")
    add("--cloud-columns", type=options.positive, help=options.COLUMNS_HELP)


def _gpu_workloads() -> list[Workload]:
    from tilery._tools.bench.gpu.sparse_conv3d import generated

    return generated()


def _gpu_cloud_workloads(paths: list[Path], args: Namespace) -> list[Workload]:
    from tilery._tools.bench.gpu.sparse_conv3d import from_clouds

    return from_clouds(paths, args.cloud_columns, args.voxel_size)


def _vendor_problem(num_voxels: int, kernel_d: int, kernel_h: int, kernel_w: int) -> Problem:
    return {
        "indices_shape": [num_voxels, 4],
        "out_spatial_shape": [1, 64, 64, 64],  # The grid has no bearing on the split.
        "kernel_size": [kernel_d, kernel_h, kernel_w],
    }


OPERATOR = Operator(
    commands={
        "sparse_conv3d": Command(_run, _plan, compared_stage=_plan_index_stage),
        "sparse_conv3d_pairs": Command(_run_pairs, tilery.plan_sparse_conv3d_pairs),
    },
    workloads=bench.generated,
    gpu_workloads=_gpu_workloads,
    files=FileFlag(
        "cloud",
        "points: .bin of float32, .npy, .pcd or .ply",
        lambda paths, args: bench.from_clouds(paths, args.cloud_columns, args.voxel_size),
        gpu_workloads=_gpu_cloud_workloads,
        add_options=_add_cloud_options,
    ),
    vendor=Vendor(
        lambda own: _vendor_problem(own["num_voxels"], *own["kernel_size"]),
        example=_vendor_problem(100_000, 3, 3, 3) | {"out_spatial_shape": [1, 21, 720, 720]},
        shapes=Shapes(
            {"num_voxels": span(1, 1 << 20)} | {f"kernel_{axis}": span(1, 9) for axis in "dhw"},
            _vendor_problem,
        ),
    ),
)

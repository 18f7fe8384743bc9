"""The exact matmul, with weights that are not in cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._tools.bench import lut_linear
from tilery._tools.bench import workload as common
from tilery._tools.bench.workload import Call, Peer, Setup, Workload
from tilery._tools.files.tensors import read_largest_matrices

GROUP = (256, 128)

Operands = tuple[NDArray[np.uint8], NDArray[np.int8]]


def _table_shape(n: int, k: int, bits: int) -> tuple[int, int, int]:
    return (-(-n // GROUP[0]), -(-k // GROUP[1]), 2**bits)


def _random_operands(n: int, k: int, bits: int, table_bits: int) -> Operands:
    rng = np.random.default_rng(0)
    reach = 2 ** (table_bits - 1)
    tables = rng.integers(-reach, reach, _table_shape(n, k, bits), np.int8)
    return rng.integers(0, 2**bits, (n, k), np.uint8), tables


def _rounded_operands(weight: NDArray[Any]) -> Operands:
    """Each row scaled to int8, then rounded to one of 16 equally likely levels."""
    rows = weight.astype(np.float32)
    rows *= 127 / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-30)
    levels = np.quantile(rows.ravel()[:: 1 + rows.size // 1_000_003], (np.arange(16) + 0.5) / 16)
    codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, rows).astype(np.uint8)
    n, k = codes.shape
    return codes, np.broadcast_to(levels.round().astype(np.int8), _table_shape(n, k, 4))


def _torch_matmul(x: NDArray[np.int8], weights: tilery.LutWeights, dtype: str, torch: Any) -> Call:
    """PyTorch has no such operator, so it is given the weights already decoded."""
    rows = torch.from_numpy(x).to(getattr(torch, dtype))
    decoded = torch.from_numpy(weights.dequantize()).to(rows.dtype)
    multiply = torch._int_mm if dtype == "int8" else torch.mm
    copies = [decoded.clone() for _ in range(common.copies_to_rotate(decoded.nbytes))]
    return common.in_turn([partial(multiply, rows, copy.t()) for copy in copies])


def _set_up(m: int, bits: int, make_operands: Callable[[], Operands]) -> Setup:
    codes, tables = make_operands()
    n, k = codes.shape
    x = np.random.default_rng(1).integers(-128, 128, (m, k), np.int8)
    out = np.empty((m, n), np.int32)
    # Without VNNI, PyTorch's int8 matmul is a plain loop that would take minutes on a large batch.
    with_int8 = m <= 32 or any("vnni" in isa for isa in _core.supported_isas())
    pack = partial(tilery.lut_pack, codes, tables, bits=bits, group=GROUP)
    weights = pack()
    copies = [weights, *(pack() for _ in range(common.copies_to_rotate(weights.nbytes) - 1))]

    step = common.sampling_step(n * k * (4 + m / 16))
    arguments = {"x": x, "weights": weights, "codes": codes, "tables": tables, "out_dtype": "int32"}
    expected = _core.reference("lut_matmul", arguments, step)[:, ::step]
    return Setup(
        call=common.in_turn([partial(tilery.lut_matmul, x, copy, out=out) for copy in copies]),
        plan=tilery.plan_lut_matmul(
            m=m, n=n, k=k, bits=bits, group=GROUP, table_range=weights.table_range
        ),
        work={"read": weights.nbytes} if m == 1 else {"int8": 2.0 * m * n * k},
        error_of=lambda result: common.relative_error(result[:, ::step], expected),
        peers=[
            Peer(f"PyTorch {dtype} matmul", "torch", partial(_torch_matmul, x, weights, dtype))
            for dtype in (["int8", "float32"] if with_int8 else ["float32"])
        ],
    )


def generated() -> list[Workload]:
    """Tables span int8 for 4-bit codes and int4 for the others, as on Ascend. Without VNNI, int8
    tables take a slower kernel than any narrower ones, so int7 is timed too."""
    tour = [
        (1, 14336, 4, 8),
        (1, 14336, 2, 4),
        (1, 14336, 1, 4),
        (32, 4096, 2, 4),
        (512, 4096, 4, 8),
    ]
    return [
        Workload(
            "lut_matmul",
            f"{m} x {n} x {k}, {bits}-bit to int{table_bits}",
            partial(_set_up, m, bits, partial(_random_operands, n, k, bits, table_bits)),
            in_tour=(m, n, bits, table_bits) in tour,
        )
        for n, k in lut_linear.SHAPES
        for bits, table_bits in [(4, 8), (4, 7), (2, 4), (1, 4)]
        for m in (1, 8, 32, 512)
    ] + lut_linear.generated()


def from_checkpoint(path: Path) -> list[Workload]:
    workloads = []
    for name, weight in read_largest_matrices(path, 3).items():
        if not np.isfinite(weight).all():
            raise tilery.Error(f"{path}: {name} holds NaN or infinity")
        n, k = weight.shape
        for m in (1, 32):
            set_up = partial(_set_up, m, 4, partial(_rounded_operands, weight))
            workloads.append(Workload("lut_matmul", f"{name}: {m} x {n} x {k}, 4-bit", set_up))
    return workloads

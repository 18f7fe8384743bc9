"""Floats times quantised weights that are not in cache, and the quantiser itself."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._tools.bench import workload as common
from tilery._tools.bench.gguf_blocks import TYPES, random_blocks
from tilery._tools.bench.lut_peers import as_q4_0, four_bit_peers, ggml_peers
from tilery._tools.bench.workload import Peer, Setup, Workload

SHAPES = ((14336, 4096), (4096, 4096))

# Rounding x moves a sum by about a third of a step of the largest x, in 127; and this allows two.
_TOLERANCE = 2 / 127


class _Matrix(NamedTuple):
    make: Callable[[], tilery.LutWeights]  # Each call gives another copy.
    peers: Callable[[NDArray[Any]], Iterator[Peer]]  # For this x. Each loads when it is asked.


def _quantised(n: int, k: int, bits: int) -> _Matrix:
    weight = common.random_floats(np.random.default_rng(0), (n, k), "float32")
    arrays = tilery.lut_quantize(weight, bits=bits).to_arrays()

    def peers(x: NDArray[Any]) -> Iterator[Peer]:
        if bits == 4:
            yield from ggml_peers(x, as_q4_0(arrays), "Q4_0")
            yield from four_bit_peers(x, arrays)

    return _Matrix(partial(tilery.lut_from_arrays, arrays), peers)


def _imported(n: int, k: int, kind: str) -> _Matrix:
    blocks = random_blocks(np.random.default_rng(0), kind, (n, k))
    make = partial(tilery.lut_from_gguf, blocks, kind)

    def peers(x: NDArray[Any]) -> Iterator[Peer]:
        yield from ggml_peers(x, blocks, kind)
        if kind in ("Q4_0", "IQ4_NL"):
            yield from four_bit_peers(x, make().to_arrays())

    return _Matrix(make, peers)


def _rows_of(weights: tilery.LutWeights, rows: NDArray[Any]) -> Any:
    return _core.lut_rows({"packed": _core.packed_bytes(weights), "rows": rows, "dtype": "float64"})


def _set_up(m: int, make_matrix: Callable[[], _Matrix]) -> Setup:
    matrix = make_matrix()
    weights = matrix.make()
    n, k = weights.shape
    copies = [weights, *(matrix.make() for _ in range(1, common.copies_to_rotate(weights.nbytes)))]
    x = common.random_floats(np.random.default_rng(1), (m, k), "float32")
    out = common.aligned(np.empty((m, n), np.float32))
    step = common.sampling_step(n * k * (2 + m / 8))
    expected = np.einsum(
        "mk,nk->mn", x.astype(np.float64), _rows_of(weights, np.arange(0, n, step))
    )
    return Setup(
        call=common.in_turn([partial(tilery.lut_linear, x, copy, out=out) for copy in copies]),
        plan=tilery.plan_lut_linear(
            m=m, n=n, k=k, bits=weights.bits, group=weights.group, table_range=weights.table_range
        ),
        work={"read": weights.nbytes} if m == 1 else {"int8": 2.0 * m * n * k},
        error_of=lambda result: common.relative_error(result[:, ::step], expected),
        tolerance=_TOLERANCE,
        peers=matrix.peers(x),
    )


def _set_up_quantiser(bits: int) -> Setup:
    weight = common.random_floats(np.random.default_rng(0), (1024, 4096), "float32")

    def error_of(weights: Any) -> float:
        return float(np.linalg.norm(weights.dequantize() - weight) / np.linalg.norm(weight))

    return Setup(
        call=partial(tilery.lut_quantize, weight, bits=bits, group_size=32),
        plan=None,
        work={"weights": weight.size},
        error_of=error_of,
        # The least that one fixed scale can give for normal values (Max, 1960), rounded up.
        tolerance={4: 0.098, 2: 0.343, 1: 0.603}[bits],
    )


def _set_up_import(kind: str) -> Setup:
    blocks = random_blocks(np.random.default_rng(0), kind, SHAPES[0])
    last_rows = tilery.lut_from_gguf(blocks[-16:], kind).dequantize()

    def error_of(weights: Any) -> float:
        """Packing must not depend on where a row lies."""
        rows = np.arange(len(blocks) - 16, len(blocks))
        return common.relative_error(_rows_of(weights, rows), last_rows)

    return Setup(
        partial(tilery.lut_from_gguf, blocks, kind), None, {"bytes": blocks.nbytes}, error_of
    )


def generated() -> list[Workload]:
    workloads = []
    for n, k in SHAPES:
        kinds = TYPES if (n, k) == SHAPES[0] else ["Q4_0", "Q4_K"]
        forms = [
            *((f"{bits}-bit", partial(_quantised, n, k, bits)) for bits in (4, 2, 1)),
            *((kind, partial(_imported, n, k, kind)) for kind in kinds),
        ]
        for name, make in forms:
            make_once = cache(make)
            for m in (1, 8, 32, 512) if name in TYPES else (1, 8, 512):
                in_tour = (m, n, name) == (8, 4096, "4-bit")
                set_up = partial(_set_up, m, make_once)
                workloads.append(
                    Workload("lut_linear", f"{m} x {n} x {k}, {name}", set_up, in_tour)
                )
    for bits in (4, 2, 1):
        name = f"{bits}-bit, groups of 32"
        workloads.append(Workload("lut_quantize", name, partial(_set_up_quantiser, bits), False))
    for kind in TYPES:
        workloads.append(Workload("lut_from_gguf", kind, partial(_set_up_import, kind), False))
    return workloads

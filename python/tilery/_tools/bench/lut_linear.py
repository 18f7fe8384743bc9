"""Floats times quantised weights that are not in cache, and the quantiser itself."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._tools.bench import workload as common
from tilery._tools.bench.lut_peers import gguf_blocks, peers_for
from tilery._tools.bench.workload import Setup, Workload

SHAPES = ((14336, 4096), (4096, 4096))

# Rounding x moves a sum by about a third of a step of the largest x, in 127; and this allows two.
_TOLERANCE = 2 / 127


def _quantised(n: int, k: int, bits: int) -> tilery.LutWeights:
    weight = common.random_floats(np.random.default_rng(0), (n, k), "float32")
    return tilery.lut_quantize(weight, bits=bits)


def _imported(n: int, k: int, ggml_type: str) -> tilery.LutWeights:
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (n, k), np.uint8)
    scales = rng.uniform(0.005, 0.01, (n, k // 32))
    return tilery.lut_from_gguf(gguf_blocks(codes, scales), ggml_type)


def _one_to_a_byte(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    fields = [codes >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(len(codes), -1)


def _set_up(m: int, make_weights: Callable[[], tilery.LutWeights], ggml_type: str) -> Setup:
    weights = make_weights()
    n, k = weights.shape
    arrays = weights.to_arrays()
    copies = [
        tilery.lut_from_arrays(arrays) for _ in range(common.copies_to_rotate(weights.nbytes))
    ]
    x = common.random_floats(np.random.default_rng(1), (m, k), "float32")
    out = common.aligned(np.empty((m, n), np.float32))
    step = common.sampling_step(n * k * (2 + m / 8))
    exact = arrays | {"x": x, "weights": weights, "out": np.zeros((m, n), np.float64)}
    exact["codes"] = _one_to_a_byte(arrays["codes"], weights.bits)
    expected = _core.reference("lut_linear", exact, step)[:, ::step]
    return Setup(
        call=common.in_turn([partial(tilery.lut_linear, x, copy, out=out) for copy in copies]),
        plan=tilery.plan_lut_linear(
            m=m, n=n, k=k, bits=weights.bits, group=weights.group, table_range=weights.table_range
        ),
        work={"read": weights.nbytes} if m == 1 else {"int8": 2.0 * m * n * k},
        error_of=lambda result: common.relative_error(result[:, ::step], expected),
        tolerance=_TOLERANCE,
        peers=peers_for(x, arrays, ggml_type) if weights.bits == 4 else [],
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


def generated() -> list[Workload]:
    workloads = []
    for n, k in SHAPES:
        forms = [
            *((f"{bits}-bit", partial(_quantised, n, k, bits), "Q4_0") for bits in (4, 2, 1)),
            *((kind, partial(_imported, n, k, kind), kind) for kind in ("Q4_0", "IQ4_NL")),
        ]
        for name, make, kind in forms:
            make_once = cache(make)
            for m in (1, 8, 32, 512) if name == kind else (1, 8, 512):
                in_tour = (m, n, name) == (8, 4096, "4-bit")
                set_up = partial(_set_up, m, make_once, kind)
                workloads.append(
                    Workload("lut_linear", f"{m} x {n} x {k}, {name}", set_up, in_tour)
                )
    for bits in (4, 2, 1):
        name = f"{bits}-bit, groups of 32"
        workloads.append(Workload("lut_quantize", name, partial(_set_up_quantiser, bits), False))
    return workloads

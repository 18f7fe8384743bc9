"""4-bit weights of 14336 x 4096, beside the same weights in bfloat16. Both rotate past L2."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._tools.bench.gpu.measure import normal, relative_error
from tilery._tools.bench.workload import Call, Peer, Setup, Workload, in_turn

_N, _K = 14336, 4096
_COPIES = 8


@cache
def _weights(scaled: bool) -> tuple[tilery.LutWeights, Tensor]:
    """With tables for each 256 x 128; or one table, and a scale for each 128 along K."""
    group = (_N if scaled else 256, 128)
    codes = torch.randint(16, (_N, _K), dtype=torch.uint8, device="cuda")
    tables = torch.randint(-127, 128, (_N // group[0], _K // 128, 16), device="cuda")
    scales = (1 + torch.rand(_N, _K // 128, device="cuda")).bfloat16() / 4096
    dense = tables.repeat_interleave(group[0], 0).gather(2, codes.view(_N, -1, 128).long()).float()
    weights = tilery.lut_pack(
        codes.cpu(),
        tables.char().cpu(),
        bits=4,
        group=group,
        scales=scales.cpu() if scaled else None,
    )
    return weights, (dense * scales[..., None] if scaled else dense).view(_N, _K)


def _cublas(x: Tensor, dense: Tensor, _: Any) -> Call:
    out = normal(len(x), _N)
    return in_turn([partial(torch.mm, x, dense.bfloat16().T, out=out) for _ in range(_COPIES)])


def _set_up(m: int, scaled: bool) -> Setup:
    weights, dense = _weights(scaled)
    shape: dict[str, Any] = {"m": m, "n": _N, "k": _K, "bits": 4, "group": weights.group}
    call: Any
    if scaled:
        x = normal(m, _K)
        plan = tilery.plan_lut_linear(**shape, target="cuda")
        call = partial(tilery.lut_linear, x, plan=plan, out=normal(m, _N))
    else:
        x = torch.randint(-128, 128, (m, _K), dtype=torch.int8, device="cuda")
        plan = tilery.plan_lut_matmul(**shape, target="cuda")
        call = partial(tilery.lut_matmul, x, out_dtype="bfloat16", plan=plan, out=normal(m, _N))
    step = 1 if m <= 16 else 37
    expected = x[::step].double() @ dense.double().T
    return Setup(
        call=in_turn([partial(call, weights.to("cuda")) for _ in range(_COPIES)]),
        plan=plan,
        work={"copy": weights.nbytes} if m <= 16 else {"bfloat16": 2 * m * _N * _K},
        error_of=lambda out: relative_error(out[::step], expected),
        # Half a step of the result; and x's own rounding, of up to half a step in 127.
        tolerance=2**-8 + (2 / 127 if scaled else 0),
        peers=[Peer("cuBLAS bfloat16", "torch", partial(_cublas, x.bfloat16(), dense))],
    )


def generated() -> list[Workload]:
    return [
        Workload(op, f"{m} x {_N} x {_K}, 4-bit", partial(_set_up, m, op == "lut_linear"))
        for op in ("lut_matmul", "lut_linear")
        for m in (1, 16, 64, 4096)
    ]

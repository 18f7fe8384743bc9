"""Every CUDA kernel against the CPU's, on the same seeded inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._tools.bench.workload import relative_error

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable[..., Any]
    arguments: dict[str, Any]
    tolerance: float = 0

    def error(self) -> float:
        moved = {k: v.to("cuda") if hasattr(v, "to") else v for k, v in self.arguments.items()}
        results = (self.call(**moved), self.call(**self.arguments))
        found, expected = (r if isinstance(r, tuple) else (r,) for r in results)
        torch.cuda.synchronize()
        tilery.check_gpu_inputs()
        return max(relative_error(a.cpu(), b) for a, b in zip(found, expected, strict=True))


def _rounding(dtype: torch.dtype) -> float:
    """Both results are rounded to the dtype, and their sums to float32 in different orders."""
    return 2 * torch.finfo(dtype).eps + 1e-5


def _label(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _attention() -> Iterator[Case]:
    for dtype, size in zip((*_FLOATS, torch.bfloat16), (128, 64, 40, 256), strict=True):
        k, v = torch.randn(2, 600, 16, 2, size, dtype=dtype)
        arguments = {
            "q": torch.randn(305, 8, size, dtype=dtype),
            "k": k,
            "v": v,
            "q_lens": torch.tensor([300, 1, 4]),
            "kv_lens": torch.tensor([700, 3000, 90]),
            "page_table": torch.randperm(600).view(3, 200),
            "causal": True,
            "return_lse": True,
        }
        for name, options in {
            "": {},
            ", window and cap": {"window": (99, 0), "softcap": 5},
        }.items():
            title = f"attention, {_label(dtype)}, size {size}{name}"
            yield Case(title, tilery.attention, arguments | options, _rounding(dtype))


def _matmul() -> Iterator[Case]:
    n, k = 4500, 640
    for bits, group in [(4, (32, 128)), (2, (7, 32)), (1, (n, 50))]:
        codes = torch.randint(2**bits, (n, k), dtype=torch.uint8)
        shape = (-(-n // group[0]), -(-k // group[1]))
        tables = torch.randint(-128, 128, (*shape, 2**bits), dtype=torch.int8)
        pack = partial(tilery.lut_pack, codes, tables, bits=bits, group=group)
        exact, scaled = pack(), pack(scales=torch.rand(n, shape[1]).half())
        for m in (1, 9, 60, 500):
            x = torch.randint(-128, 128, (m, k), dtype=torch.int8)
            yield Case(
                f"lut_matmul, {bits}-bit, M = {m}", tilery.lut_matmul, {"x": x, "weights": exact}
            )
            # Each side rounds x in its own way, by up to half a step in 127.
            arguments = {"x": torch.randn(m, k), "weights": scaled}
            yield Case(f"lut_linear, {bits}-bit, M = {m}", tilery.lut_linear, arguments, 3 / 127)


def _map(indices: Tensor, stride: int) -> tilery.SparseMap:
    return tilery.sparse_map(
        indices, (20, 30, 40), 3, stride=stride, padding=1, submanifold=stride == 1
    )


def _convolve(indices: Tensor, features: Tensor, weight: Tensor, stride: int) -> tuple[Any, ...]:
    neighbours = _map(indices, stride)
    out = tilery.sparse_conv3d(features, weight, neighbours)
    return out, tilery.sparse_max_pool(features, neighbours)


def _sparse() -> Iterator[Case]:
    indices = (torch.rand(2, 20, 30, 40) < 0.1).nonzero().int()
    yield Case("sparse_map", lambda indices: _map(indices, 2).out_indices, {"indices": indices})
    for dtype, (before, after) in zip(_FLOATS, [(64, 100), (4, 16), (19, 32)], strict=True):
        arguments = {
            "indices": indices[torch.randperm(len(indices))],
            "features": torch.randn(len(indices), before, dtype=dtype),
            "weight": torch.randn(after, 3, 3, 3, before, dtype=dtype),
        }
        for stride in (1, 2):
            name = f"sparse_conv3d, {_label(dtype)}, stride {stride}"
            yield Case(name, _convolve, arguments | {"stride": stride}, _rounding(dtype))


def _permute(ids: Tensor, x: Tensor) -> Tensor:
    slots = tilery.dispatch_slots(ids, 64, alignment=8)
    return tilery.permute(x, slots)[: slots.offsets[-1]]


def _combine(ids: Tensor, rows: Tensor, gates: Tensor) -> Tensor:
    slots = tilery.dispatch_slots(ids, 64)
    return tilery.combine(rows[: len(slots.sources)], slots, gates)


def _rows() -> Iterator[Case]:
    ids = torch.randint(-1, 64, (1000, 6))
    layout = {"topk_idx": ids, "num_experts": 64, "num_ranks": 8}
    yield Case("dispatch_layout", tilery.dispatch_layout, layout)
    for size in (1024, 7):
        rows = torch.randn(6000, size, dtype=torch.bfloat16)
        yield Case(f"permute, rows of {size}", _permute, {"ids": ids, "x": rows[:1000]})
        summed = {"ids": ids, "rows": rows, "gates": torch.rand(1000, 6)}
        yield Case(f"combine, rows of {size}", _combine, summed, _rounding(rows.dtype))
        repeated = {"feeds": rows, "repeats": torch.randint(5, (6000,)), "output_size": 24000}
        yield Case(f"feeds_repeat, rows of {size}", tilery.feeds_repeat, repeated)


def cases() -> list[Case]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return [*_attention(), *_matmul(), *_sparse(), *_rows()]

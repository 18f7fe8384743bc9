"""32 query heads, 8 KV heads, size 128, causal, in shuffled pages of 16; lengths on the device."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilery
from tilery._tools.bench.gpu.measure import normal, relative_error
from tilery._tools.bench.workload import Call, Peer, Setup, Workload

_HEADS, _KV_HEADS, _SIZE, _PAGE = 32, 8, 128, 16


def _sdpa(backend: Any, q: Tensor, k: Tensor, v: Tensor, _: Any) -> Call:
    """The peer's keys are not paged. In decode, a group's heads become its query rows."""
    decodes = q.shape[1] == 1
    rows = q.view(len(q), _KV_HEADS, -1, _SIZE) if decodes else q.transpose(1, 2)
    keys, values = (x.transpose(1, 2).contiguous() for x in (k, v))

    def call() -> Tensor:
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                rows, keys, values, is_causal=not decodes, enable_gqa=not decodes
            )
        return out.reshape(q.shape) if decodes else out.transpose(1, 2)

    return call


def _reference(q: Tensor, k: Tensor, v: Tensor, queries: Tensor) -> Tensor:
    rows = torch.unflatten(q[:, queries].float(), 2, (_KV_HEADS, -1))
    scores = torch.einsum("bqhgd,bkhd->bhgqk", rows, k.float()) * _SIZE**-0.5
    last_seen = queries[:, None] + k.shape[1] - q.shape[1]
    scores.masked_fill_(torch.arange(k.shape[1], device="cuda") > last_seen, -torch.inf)
    return torch.einsum("bhgqk,bkhd->bqhgd", scores.softmax(-1), v.float()).flatten(2, 3)


def _set_up(batch: int, queries: int, keys: int, dtype: torch.dtype) -> Setup:
    q = normal(batch, queries, _HEADS, _SIZE, dtype=dtype)
    k_pages, v_pages = normal(2, batch * keys // _PAGE, _PAGE, _KV_HEADS, _SIZE, dtype=dtype)
    table = torch.randperm(len(k_pages), device="cuda", dtype=torch.int32).view(batch, -1)
    k, v = (pages[table].flatten(1, 2) for pages in (k_pages, v_pages))
    plan = tilery.plan_attention(
        q_lens=[queries] * batch,
        kv_lens=[keys] * batch,
        q_heads=_HEADS,
        kv_heads=_KV_HEADS,
        head_dim=_SIZE,
        dtype=dtype,
        causal=True,
        upper_bounds=True,
        target="cuda",
    )
    options: dict[str, Any] = {
        "kv_lens": torch.full((batch,), keys, device="cuda"),
        "page_table": table,
        "out": torch.empty_like(q),
    }
    sampled = torch.arange(queries - 1, -1, -61, device="cuda")
    expected = _reference(q, k, v, sampled)
    pairs = batch * _HEADS * (queries * keys - queries * (queries - 1) // 2)
    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    return Setup(
        call=partial(tilery.attention, q, k_pages, v_pages, causal=True, plan=plan, **options),
        plan=plan,
        work={"copy": k.nbytes + v.nbytes} if queries == 1 else {"bfloat16": 4 * _SIZE * pairs},
        error_of=lambda out: relative_error(out[:, sampled], expected),
        tolerance=torch.finfo(dtype).eps,
        peers=[
            Peer(f"PyTorch SDPA {name}", "torch", partial(_sdpa, backend, q, k, v))
            for name, backend in backends.items()
        ],
    )


def generated() -> list[Workload]:
    shapes = {
        "decode 64 x 4096": (64, 1, 4096),
        "decode 1 x 131072": (1, 1, 131072),
        "prefill 4096": (1, 4096, 4096),
        "prefill 16384": (1, 16384, 16384),
    }
    return [
        Workload("attention", f"{name}, bfloat16", partial(_set_up, *shape, torch.bfloat16))
        for name, shape in shapes.items()
    ]

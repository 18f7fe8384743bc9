"""Other libraries' attention at its best: the cache already gathered and converted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._ops._arrays import to_torch
from tilery._tools.bench import workload as common
from tilery._tools.bench.attention_batch import Batch
from tilery._tools.bench.onnx_node import OnnxNode
from tilery._tools.bench.workload import Call, Peer


def _per_request(batch: Batch, prepare: Callable[..., Call], join: Callable[[Any], Any]) -> Call:
    def batch_call(table: NDArray[np.int32]) -> Call:
        calls = [prepare(*request) for request in batch.requests(table)]
        return calls[0] if len(calls) == 1 else lambda: join([call() for call in calls])

    return common.in_turn([batch_call(table) for table in batch.tables_to_gather()])


def _sdpa(batch: Batch, dtype: str, torch: Any) -> Call:
    """In decode, a group's heads are folded into the rows."""
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def prepare(*arrays: NDArray[Any]) -> Call:
        q, k, v = (
            to_torch(torch, x).to(getattr(torch, dtype)).transpose(0, 1).contiguous()[None]
            for x in arrays
        )
        queries, keys = q.shape[2], k.shape[2]
        if queries == 1:
            folded = q.view(1, k.shape[1], -1, q.shape[3])
            return lambda: sdpa(folded, k, v).reshape(arrays[0].shape)
        square = queries == keys
        mask = None if square else torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        return lambda: sdpa(q, k, v, mask, is_causal=square, enable_gqa=True)[0].transpose(0, 1)

    return _per_request(batch, prepare, torch.cat)


def _group_query_attention(batch: Batch, dtype: str, runtime: Any) -> Call:
    """The cache is bound as both past and present, so that it is not copied."""
    types = dict.fromkeys(("q", "k", "v", "past_k", "past_v"), dtype)
    node = OnnxNode(
        runtime,
        "GroupQueryAttention",
        inputs=types | {"last_key": "int32", "keys": "int32"},
        outputs=dict.fromkeys(("out", "present_k", "present_v"), dtype),
        num_heads=batch.shape.q_heads,
        kv_num_heads=batch.shape.kv_heads,
    )

    def prepare(*arrays: NDArray[Any]) -> Call:
        q, k, v = (x.astype(dtype) for x in arrays)
        new = {
            name: x[-len(q) :].reshape(1, len(q), -1)
            for name, x in zip("qkv", (q, k, v), strict=True)
        }
        past_k, past_v = (common.aligned(x.transpose(1, 0, 2)[None]) for x in (k, v))
        lengths = {
            "last_key": np.array([len(k) - 1], np.int32),
            "keys": np.array([len(k)], np.int32),
        }
        out = np.empty_like(new["q"])
        return node.bind(
            new | {"past_k": past_k, "past_v": past_v} | lengths,
            {"out": out, "present_k": past_k, "present_v": past_v},
            result=out.reshape(q.shape),
        )

    return _per_request(batch, prepare, np.concatenate)


def peers_for(batch: Batch) -> list[Peer]:
    shape = batch.shape
    if shape.int8_cache or shape.window:
        return []
    peers = [
        Peer(f"PyTorch SDPA {dtype}", "torch", partial(_sdpa, batch, dtype))
        for dtype in dict.fromkeys((shape.dtype, "float32"))
    ]
    # ONNX Runtime has no bfloat16 on a CPU; float16 is as many bytes.
    for dtype in ("float32",) if shape.dtype == "float32" else ("float16", "float32"):
        prepare = partial(_group_query_attention, batch, dtype)
        peers.append(Peer(f"ONNX Runtime GQA {dtype}", "onnxruntime", prepare, also_needs="onnx"))
    return peers

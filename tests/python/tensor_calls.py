"""Every public call on tensors, as a function of tensors alone, with inputs to try it on."""

import numpy as np
import torch

import tilery


def normal(*shape):
    return torch.randn(shape)


def ids(*shape):
    return torch.randint(-1, 4, shape)


def codes(*shape):
    return torch.randint(-100, 100, shape, dtype=torch.int8)


def voxels():
    cells = torch.randperm(27)[:5]
    return torch.stack([cells * 0, cells // 9, cells // 3 % 3, cells % 3], 1).int()


_NUMBERS = np.random.default_rng(0)
SCALED = tilery.lut_quantize(_NUMBERS.standard_normal((5, 40), np.float32), bits=4)
EXACT = tilery.lut_pack(
    _NUMBERS.integers(0, 4, (5, 40), np.uint8), np.int8([[[-3, 0, 1, 9]]]), bits=2, group=(5, 40)
)
EXPERTS = tilery.lut_quantize(_NUMBERS.standard_normal((4, 8, 8), np.float32), bits=4)
SLOTS = tilery.dispatch_slots(torch.tensor([[0, 1], [-1, 3], [1, 2]]), 4)
MAP = tilery.sparse_map(torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]]).int(), 4, 3, submanifold=True)


def attend(q, k, v):
    return tilery.attention(q, k, v, kv_lens=[3], page_table=[[1, 0]], sinks=[0.0, 1.0])


def attend_into(q, out):
    tilery.attention(q, q, q, out=out)
    return out + 1


def append(k, v, k_cache, v_cache):
    tilery.append_kv(k, v, k_cache, v_cache, cache_lens=[1], page_table=[[1, 0]])
    return k_cache * 2, v_cache * 2


def append_int8(k, caches, scales):
    options = {"cache_lens": [1], "k_scale": scales[0], "v_scale": scales[1]}
    tilery.append_kv(k, -k, caches[0], caches[1], **options)
    return caches * scales[..., None]


def append_fixed(k, k_cache, v_cache):
    options = {"k_scale": 0.1, "v_scale": [0.1, 0.2], "fixed_scales": True}
    tilery.append_kv(k, k, k_cache, v_cache, cache_lens=[0], **options)
    return k_cache + v_cache


def route(x, topk_idx):
    slots = tilery.dispatch_slots(topk_idx, 4, alignment=2)
    return tilery.combine(tilery.permute(x, slots) * 2, slots), slots.counts


# Each is a function, and what makes its arguments.
RECORDED = {
    "attention": (attend, lambda: (normal(1, 2, 2, 8), normal(2, 2, 1, 8), normal(2, 2, 1, 6))),
    "attention_out": (attend_into, lambda: (normal(3, 2, 8), normal(3, 2, 8))),
    "append_kv": (append, lambda: (*normal(2, 1, 2, 2, 8), normal(2, 2, 2, 8), normal(2, 2, 2, 8))),
    "append_int8": (
        append_int8,
        lambda: (normal(1, 2, 2, 8), codes(2, 1, 4, 2, 8), normal(2, 1, 4, 2)),
    ),
    "append_fixed": (
        append_fixed,
        lambda: (normal(1, 2, 2, 8), codes(1, 4, 2, 8), codes(1, 4, 2, 8)),
    ),
    "merge_attention": (
        lambda o, lse: tilery.merge_attention([(o[0], lse[0]), (o[1], lse[1])]),
        lambda: (normal(2, 3, 2, 8), normal(2, 3, 2)),
    ),
    "lut_linear": (
        lambda x, bias: tilery.lut_linear(x, SCALED, bias),
        lambda: (normal(2, 3, 40), normal(5)),
    ),
    "lut_grouped_linear": (
        lambda x, bias: tilery.lut_grouped_linear(x, EXPERTS, [0, 1, 1, 2, 3], bias),
        lambda: (normal(3, 8), normal(4, 8)),
    ),
    "lut_moe": (
        lambda x, topk_idx, shares, bias: tilery.lut_moe(
            x, topk_idx, shares, EXPERTS, EXPERTS, EXPERTS, activation="gelu", down_bias=bias
        ),
        lambda: (normal(3, 8), ids(3, 2), normal(3, 2), normal(4, 8)),
    ),
    "lut_matmul": (
        lambda x, scale: (
            tilery.lut_matmul(x, EXACT, scale=scale, out_dtype="float16"),
            tilery.lut_matmul(x, EXACT, scale=0.01, offset=3, out_dtype=torch.int8),
            tilery.lut_matmul(x, EXACT),
        ),
        lambda: (codes(3, 40), normal(5)),
    ),
    "dispatch_layout": (
        lambda topk_idx: tilery.dispatch_layout(
            topk_idx, 4, 3, expert_ranks=[0, 2, 2, 1], flags_dtype="int32"
        ),
        lambda: (ids(6, 2),),
    ),
    "dispatch_slots": (route, lambda: (normal(6, 8), ids(6, 2))),
    "permute": (lambda x: tilery.permute(x, SLOTS), lambda: (normal(3, 8),)),
    "combine": (
        lambda rows, weights: tilery.combine(rows, SLOTS, weights),
        lambda: (normal(5, 8), normal(3, 2)),
    ),
    "feeds_repeat": (lambda x: tilery.feeds_repeat(x, [2, 0, 1], 5), lambda: (normal(3, 8),)),
    "feeds_repeat_bytes": (
        lambda x: tilery.feeds_repeat(x, [2, 0, 1], 5),
        lambda: (normal(3, 8).to(torch.complex64),),
    ),
    "feeds_repeat_grad": (
        lambda x: tilery.feeds_repeat_grad(x, [2, 0, 1]),
        lambda: (normal(5, 8),),
    ),
    "sparse_conv3d_pairs": (
        lambda indices: tilery.sparse_conv3d_pairs(indices, 3, (1, 3, 3, 3), 1, (1, 1, 1)),
        lambda: (voxels(),),
    ),
}

# These take or give a value that is no tensor.
UNRECORDED = {
    "sparse_map": (
        lambda indices: tilery.sparse_map(indices, 3, 2).out_indices,
        lambda: (voxels(),),
    ),
    "out_indices": (lambda x: MAP.out_indices + x, lambda: (normal(4),)),
    "sparse_conv3d": (
        lambda x, weight, bias: tilery.sparse_conv3d(x, weight, MAP, bias),
        lambda: (normal(2, 4), normal(3, 3, 3, 3, 4), normal(3)),
    ),
    "sparse_max_pool": (lambda x: tilery.sparse_max_pool(x, MAP), lambda: (normal(2, 4),)),
    "sparse_avg_pool": (lambda x: tilery.sparse_avg_pool(x, MAP), lambda: (normal(2, 4),)),
    "sparse_conv3d_weight_grad": (
        lambda x, grad_out: tilery.sparse_conv3d_weight_grad(x, grad_out, MAP, return_bias=True),
        lambda: (normal(2, 4), normal(2, 3)),
    ),
    "voxelize": (
        lambda points: tilery.voxelize(points, 1, (-4, -4, -4, 4, 4, 4)).features,
        lambda: (normal(9, 4),),
    ),
    "lut_quantize": (
        lambda weight: tilery.lut_quantize(weight, bits=4).dequantize(),
        lambda: (normal(3, 40),),
    ),
    "attention_scale": (
        lambda q, scale: tilery.attention(q, q, q, scale=scale),
        lambda: (normal(3, 2, 8), normal()),
    ),
}

CALLS = RECORDED | UNRECORDED


def prepared(name, seed=0):
    function, make = CALLS[name]
    torch.manual_seed(seed)
    return function, [x.clone() for x in make()]


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)

"""Other libraries' low-bit matmuls.

ggml takes a GGUF type's own blocks. Otherwise their levels are evenly spaced, and they get our
4-bit codes under the nearest such levels: as much work, for a result that differs.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery._tools.bench import workload as common
from tilery._tools.bench.ggml import Ggml, find_libraries
from tilery._tools.bench.onnx_node import OnnxNode
from tilery._tools.bench.workload import Call, Peer

Arrays = dict[str, NDArray[Any]]


def _codes(arrays: Arrays) -> NDArray[np.uint8]:
    packed = arrays["codes"]
    return np.stack([packed & 15, packed >> 4], axis=2).reshape(len(packed), -1)


def _even_scales(arrays: Arrays) -> NDArray[np.float32]:
    """For levels of code - 8."""
    even = np.arange(16) - 8
    return arrays["scales"].astype(np.float32) * np.float32(
        arrays["tables"][0, 0] @ even / (even @ even)
    )


def _copies(arrays: Arrays) -> range:
    return range(common.copies_to_rotate(arrays["codes"].nbytes))


def as_q4_0(arrays: Arrays) -> NDArray[np.uint8]:
    """From 4-bit weights with one table, in groups of 32."""
    codes = _codes(arrays)
    halves = codes.reshape(len(codes), -1, 2, 16)
    scale_bytes = _even_scales(arrays).astype("<f2")[..., None].view(np.uint8)
    pairs = (halves[:, :, 0] | halves[:, :, 1] << 4).astype(np.uint8)
    blocks = np.concatenate([scale_bytes, pairs], axis=2)
    return blocks.reshape(len(codes), -1)


def _ggml(
    x: NDArray[Any], blocks: NDArray[np.uint8], kind: str, repack: bool, ggml: Ggml, _: None
) -> Call | None:
    copies = range(common.copies_to_rotate(blocks.nbytes))
    calls = list(filter(None, (ggml.matmul(x, blocks, kind, repack) for _ in copies)))
    return common.in_turn(calls) if calls else None


def ggml_peers(x: NDArray[Any], blocks: NDArray[np.uint8], kind: str) -> Iterator[Peer]:
    if folder := find_libraries():
        ggml = Ggml(folder)
        name = f"ggml {kind}{' without AVX2' * ggml.is_generic}"
        for note, repack in (("", False), (" repacked", True)):
            yield Peer(name + note, None, partial(_ggml, x, blocks, kind, repack, ggml))


def _matmul_nbits(x: NDArray[Any], arrays: Arrays, runtime: Any) -> Call:
    """Accuracy level 4 rounds x to int8, as we do."""
    scales = _even_scales(arrays)
    n, groups = scales.shape
    out = np.empty((len(x), n), np.float32)
    make_node = partial(
        OnnxNode,
        runtime,
        "MatMulNBits",
        inputs={"x": "float32"},
        outputs={"out": "float32"},
        constants={"codes": arrays["codes"].reshape(n, groups, -1), "scales": scales},
        K=x.shape[1],
        N=n,
        bits=4,
        block_size=x.shape[1] // groups,
        accuracy_level=4,
    )
    return common.in_turn(
        [make_node().bind({"x": x}, {"out": out}, result=out) for _ in _copies(arrays)]
    )


def _int4_matmul(x: NDArray[Any], arrays: Arrays, torch: Any) -> Call:
    aten = torch.ops.aten
    rows = torch.from_numpy(x).bfloat16()
    packed = aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(_codes(arrays)).int(), 1)
    scales = torch.from_numpy(_even_scales(arrays)).T.to(rows.dtype)
    with_zeros = torch.stack([scales, torch.zeros_like(scales)], 2).contiguous()
    multiply = partial(aten._weight_int4pack_mm_for_cpu, rows)
    group = x.shape[1] // len(scales)
    return common.in_turn(
        [partial(multiply, packed.clone(), group, with_zeros.clone()) for _ in _copies(arrays)]
    )


def four_bit_peers(x: NDArray[Any], arrays: Arrays) -> Iterator[Peer]:
    """`arrays` are those of 4-bit weights with one table. Nothing is loaded until it is asked."""
    yield Peer("ONNX Runtime MatMulNBits", "onnxruntime", partial(_matmul_nbits, x, arrays), "onnx")
    # In float32 it is a plain loop, a hundred times slower.
    yield Peer("PyTorch int4 bfloat16", "torch", partial(_int4_matmul, x, arrays))

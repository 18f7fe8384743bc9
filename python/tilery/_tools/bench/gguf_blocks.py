"""Random weights, as a GGUF file would hold them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class GgufType(NamedTuple):
    number: int  # ggml's.
    block_weights: int
    block_bytes: int
    halves: tuple[int, ...]  # Where a block has its float16 scales, counted in pairs of bytes.


TYPES = {
    "Q4_0": GgufType(2, 32, 18, (0,)),
    "IQ4_NL": GgufType(20, 32, 18, (0,)),
    "Q4_K": GgufType(12, 256, 144, (0, 1)),
    "Q5_K": GgufType(13, 256, 176, (0, 1)),
    "Q6_K": GgufType(14, 256, 210, (104,)),
    "Q8_0": GgufType(8, 32, 34, (0,)),
    "IQ4_XS": GgufType(23, 256, 136, (0,)),
    "Q3_K": GgufType(11, 256, 110, (54,)),
    "Q2_K": GgufType(10, 256, 84, (40, 41)),
}


def random_blocks(
    rng: np.random.Generator, name: str, shape: tuple[int, ...], scale: float = 1e-3
) -> NDArray[np.uint8]:
    """For weights [..., K]. Each block's scales lie between `scale` and its negative."""
    kind = TYPES[name]
    *rows, k = shape
    size = (*rows, k // kind.block_weights)
    blocks = rng.integers(0, 2**16, (*size, kind.block_bytes // 2), np.uint16)
    scales = rng.uniform(-scale, scale, 1009).astype(np.float16).view(np.uint16)
    for half in kind.halves:
        blocks[..., half] = np.resize(scales, size)
    return blocks.view(np.uint8).reshape(*rows, -1)

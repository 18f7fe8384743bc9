"""One layer of a GPTQ, AWQ or compressed-tensors checkpoint, as the arrays that tilery stores.

All three mean weight = scale * (code - zero), with a scale and a zero to each group along K.
They pack codes into int32 words from the lowest bit on, which as bytes is our own order.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import tilery

GPTQ_WIDTHS = (2, 3, 4, 8)

# Gives a layer's tensor by the last part of its name. None if there is none.
Reader = Callable[[str], Tensor | None]


class Matrix(NamedTuple):
    bits: int
    group_size: int
    codes: Tensor  # uint8 [N, bytes of a row].
    scales: Tensor  # [N, groups].
    zeros: Tensor  # uint8 [N, groups].
    order: Tensor | None  # The k that each code is for, unless that is its own place.


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _bytes(words: Tensor) -> Tensor:
    return words.contiguous().view(-1).view(torch.uint8).view(len(words), -1)


def _unpack(rows: Tensor, bits: int) -> Tensor:
    """Rows of bytes, as a byte for each code."""
    if 8 % bits == 0:
        fields = [(rows >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return torch.stack(fields, -1).flatten(1)
    stream = np.unpackbits(rows.numpy(), axis=1, bitorder="little")
    digits = stream[:, : stream.shape[1] // bits * bits].reshape(len(rows), -1, bits)
    return torch.from_numpy(np.packbits(digits, axis=2, bitorder="little")[:, :, 0])


def _pack(codes: Tensor, bits: int) -> Tensor:
    if bits == 4:
        pairs = torch.nn.functional.pad(codes, (0, codes.shape[1] % 2))
        return pairs[:, ::2] | (pairs[:, 1::2] << 4)
    digits = np.unpackbits(codes.numpy()[:, :, None], axis=2, count=bits, bitorder="little")
    return torch.from_numpy(np.packbits(digits.reshape(len(codes), -1), axis=1, bitorder="little"))


def _get(read: Reader, name: str, shape: Sequence[int | None], *, is_float: bool = False) -> Tensor:
    """None in `shape` stands for any length but 0."""
    if (tensor := read(name)) is None:
        raise tilery.Error(f"{name} is missing")
    if not (tensor.is_floating_point() if is_float else tensor.dtype == torch.int32):
        wanted = "a float" if is_float else "torch.int32"
        raise tilery.Error(f"{name} is {tensor.dtype}, but must be {wanted}")
    lengths = zip(tensor.shape, shape, strict=False)
    if tensor.ndim != len(shape) or any(found != (due or found or 1) for found, due in lengths):
        wanted = ", ".join(str(length or "any") for length in shape)
        raise tilery.Error(f"{name} has shape {list(tensor.shape)}, but the config says [{wanted}]")
    return tensor


def _matrix(
    bits: int,
    k: int,
    sizes: Sequence[int],
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor,
    group_of: Tensor | None = None,
) -> Matrix:
    """Sorts the codes so that each group's are together. `sizes` are the config's, of a group."""
    groups, order = scales.shape[1], None
    if group_of is not None:
        if group_of.shape != (k,):
            raise tilery.Error(f"g_idx has shape {list(group_of.shape)}, but must have [{k}]")
        sizes = [int((group_of == 0).sum())]
    size = next((s for s in (*sizes, k // groups) if s > 0 and _ceil_div(k, s) == groups), None)
    if size is None:
        raise tilery.Error(f"{groups} scales to a row do not fit {k} columns in groups of {sizes}")
    if group_of is not None:
        places = torch.arange(k)
        ascending, order = group_of.long().sort(stable=True)
        if not torch.equal(ascending, places // size):
            raise tilery.Error(f"g_idx must give {size} columns to each group but the last")
        if torch.equal(order, places):
            order = None
        else:
            codes, order = _pack(_unpack(codes, bits)[:, order], bits), order.int()
    return Matrix(bits, size, codes[:, : _ceil_div(k * bits, 8)], scales, zeros, order)


def _groups(read: Reader, name: str, act_order: bool) -> Tensor | None:
    """The group of each column. Without act-order, a checkpoint need not say."""
    group_of = read(name)
    if group_of is None and act_order:
        raise tilery.Error(f"{name} is missing, but the config says that there is act-order")
    return group_of


def from_gptq(
    read: Reader, n: int, k: int, sizes: Sequence[int], *, is_v1: bool, act_order: bool
) -> Matrix:
    """Its words run along K for codes, and along N for zeros. The first version stores zero - 1."""
    words = _get(read, "qweight", (None, n))
    # A config may give some layers other widths, by patterns. The shapes say the same.
    bits = next((b for b in GPTQ_WIDTHS if _ceil_div(k * b, 32) == len(words)), None)
    if bits is None:
        raise tilery.Error(
            f"qweight has {len(words)} rows, which is not {k} codes of 2, 3, 4 or 8 bits"
        )
    scales = _get(read, "scales", (None, n), is_float=True)
    stored = _unpack(_bytes(_get(read, "qzeros", (len(scales), _ceil_div(n * bits, 32)))), bits)
    zeros = (stored[:, :n] + int(is_v1)) & (2**bits - 1)
    group_of = _groups(read, "g_idx", act_order and len(scales) > 1)
    return _matrix(bits, k, sizes, _bytes(words.T), scales.T, zeros.T, group_of)


def from_awq(read: Reader, n: int, k: int, sizes: Sequence[int]) -> Matrix:
    """Its words run along N. Each has four even rows of the matrix, and then four odd ones."""

    def unpack(name: str, length: int) -> Tensor:
        fields = _unpack(_bytes(_get(read, name, (length, _ceil_div(n, 8)))), 4)
        return fields.view(length, -1, 2, 4).permute(1, 3, 2, 0).reshape(-1, length)[:n]

    scales = _get(read, "scales", (None, n), is_float=True)
    codes, zeros = _pack(unpack("qweight", k), 4), unpack("qzeros", len(scales))
    return _matrix(4, k, sizes, codes, scales.T, zeros)


def from_compressed_tensors(
    read: Reader, n: int, k: int, sizes: Sequence[int], *, needs_zeros: bool, act_order: bool
) -> Matrix:
    """Codes and zeros are signed, and are packed with 8 added: codes along K, zeros along N."""
    if (shape := read("weight_shape")) is not None and shape.tolist() != [n, k]:
        raise tilery.Error(f"weight_shape is {shape.tolist()}, but the config says {[n, k]}")
    codes = _bytes(_get(read, "weight_packed", (n, _ceil_div(k, 8))))
    scales = _get(read, "weight_scale", (n, None), is_float=True)
    stored = read("weight_zero_point")
    if stored is None and not needs_zeros:
        zeros = torch.full(scales.shape, 8, dtype=torch.uint8)
    elif stored is not None and stored.dtype == torch.int8 and stored.shape == scales.shape:
        zeros = (stored + 8).to(torch.uint8)  # Early releases did not pack them.
    else:
        words = _get(read, "weight_zero_point", (_ceil_div(n, 8), scales.shape[1]))
        zeros = _unpack(_bytes(words.T), 4)[:, :n].T
    group_of = _groups(read, "weight_g_idx", act_order)
    if group_of is not None and bool((group_of == -1).all()):  # Made, but never filled in.
        group_of = None
    return _matrix(4, k, sizes, codes, scales, zeros, group_of)


def _offsets(bits: int, scales: Tensor, zeros: Tensor) -> tuple[int, dict[str, Tensor]]:
    """The value of code 0, and the arrays that take the rest of each zero off."""
    lowest, highest = int(zeros.min()), int(zeros.max())
    if lowest == highest and (bits < 8 or lowest == 128):
        return -lowest, {"scales": scales}
    if bits < 8:
        return 0, {"scales": scales, "zeros": zeros}
    # Values must fit int8, so 128 is off already, and what is left of a zero may be negative.
    return -128, {"scales": scales.float(), "mins": scales.float() * (zeros.float() - 128)}


def to_weights(matrices: Sequence[Matrix], shape: tuple[int, ...]) -> tilery.LutWeights:
    """Of one matrix for the shape [N, K], and of one for each expert for [E, N, K]."""
    *experts, n, k = shape
    bits, size = matrices[0][:2]
    if any(matrix[:2] != (bits, size) for matrix in matrices):
        raise tilery.Error("its experts differ in bits or in group size, but must all be alike")
    if experts and any(matrix.order is not None for matrix in matrices):
        raise tilery.Error("its experts have act-order, which tilery runs only in linear layers")
    fields = zip(*(matrix[2:5] for matrix in matrices), strict=True)
    codes, scales, zeros = (torch.stack(each) if experts else each[0] for each in fields)
    first, arrays = _offsets(bits, scales, zeros)
    tables = torch.arange(first, first + (2**bits if bits <= 4 else 1)).to(torch.int8)
    cells = scales.shape[-1] if bits <= 4 else 1
    arrays |= {"codes": codes, "tables": tables.expand(*experts, 1, cells, -1)}
    if matrices[0].order is not None:
        arrays["order"] = matrices[0].order
    dense: dict[str, Any] = {name: array.contiguous() for name, array in arrays.items()}
    dense["layout"] = [2, k, bits, n, size]
    return tilery.lut_from_arrays(dense)

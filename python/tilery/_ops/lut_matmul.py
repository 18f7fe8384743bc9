import pickle
from collections.abc import Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from tilery import _core
from tilery._ops._calls import call
from tilery._ops._plans import make_plan
from tilery._ops._types import Array, ArrayT, DType, Target

# PyTorch would send the stored arrays by shared memory, which is gone before a worker starts.
ForkingPickler.register(_core.LutWeights, lambda weights: (pickle.loads, (pickle.dumps(weights),)))


def lut_pack(
    codes: Array, tables: Array, *, bits: int, group: Sequence[int], scales: Array | None = None
) -> _core.LutWeights:
    """Makes weights of your own codes and tables.

    The weight at `[n, k]` is `tables[n // gN, k // gK, codes[n, k]]`.

    Args:
        codes: uint8 `[N, K]`, each below `2**bits`.
        tables: int8 `[ceil(N / gN), ceil(K / gK), 2**bits]`.
        bits: 1, 2 or 4.
        group: `(gN, gK)`, the rows and the columns that share one table. They may have any size.
        scales: `[N, ceil(K / gK)]` in float32, float16 or bfloat16, by which the weights are
            multiplied. Weights with scales are for `lut_linear`, and not for `lut_matmul`.

    Returns:
        Weights of shape `[N, K]`, on the CPU.

    Raises:
        Error: If a code is too large, a shape or dtype is wrong, or an array is on a GPU.
    """
    return _core.lut_pack(locals())


def lut_quantize(weight: Array, *, bits: int, group_size: int = 32) -> _core.LutWeights:
    """Quantises float weights, by fitting a code to each weight and a scale to each group.

    Args:
        weight: `[N, K]`, or `[E, N, K]` for E experts, in float64, float32, float16 or bfloat16.
        bits: 1, 2, 3, 4, 5, 6 or 8, for each code.
        group_size: How many neighbours along K share a scale.

    Returns:
        Weights of the same shape, on the CPU.

    Raises:
        Error: If a weight is NaN or infinite, `bits` is another number, or `weight` is on a GPU.
    """
    return _core.lut_quantize(locals())


def _is_in_big_endian_gguf(blocks: Any) -> bool:
    """Blocks are bytes, and have no order of their own; but `GGUFReader` maps the whole file."""
    while isinstance(getattr(blocks, "base", None), np.ndarray):
        blocks = blocks.base
    # The version, a small number, follows the magic.
    return isinstance(blocks, np.memmap) and blocks.flat[:6].tobytes() == b"GGUF\0\0"


def _in_halves(blocks: Any, heads: int) -> Any:
    """Moves the even rows of each head before its odd ones."""
    if np.ndim(blocks) != 2:
        raise _core.Error("lut_from_gguf: rotary_heads was given, but blocks is not one matrix")
    rows = len(blocks)
    if not (isinstance(heads, int | np.integer) and heads > 0 and rows % (2 * heads) == 0):
        raise _core.Error(
            f"lut_from_gguf: rotary_heads is {heads!r}, but must divide the {rows} rows into "
            "heads of an even size"
        )
    return blocks[np.arange(rows).reshape(heads, -1, 2).swapaxes(1, 2).ravel()]


def lut_from_gguf(
    blocks: Any, ggml_type: Any = None, *, rotary_heads: int | None = None
) -> _core.LutWeights:
    """Imports a matrix, or a stack of experts, from a GGUF file without loss.

    The types are Q2_K to Q6_K, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL, IQ4_XS, MXFP4 and TQ2_0.

    Args:
        blocks: A tensor of `gguf.GGUFReader`. Or its bytes, as uint8 `[N, bytes of a row]` or
            `[E, N, bytes of a row]`.
        ggml_type: The type of such bytes, as a name or a `gguf.GGMLQuantizationType`.
        rotary_heads: For `attn_q` and `attn_k` of a Llama, the matrix's number of heads. Its rows
            are then put back in the order that transformers' rotary embedding expects.

    Returns:
        Weights of shape `[N, K]` or `[E, N, K]`, on the CPU.

    Raises:
        Error: If the type is another, a row is not whole blocks, or `rotary_heads` does not fit the
            rows. Also if the file is big-endian, unless the type is MXFP4.
    """
    if ggml_type is None and hasattr(blocks, "tensor_type"):
        blocks, ggml_type = blocks.data, blocks.tensor_type
    name = getattr(ggml_type, "name", ggml_type)
    # Some writers of such files swap the bytes of a scale, and some do not. MXFP4's has only one.
    if name != "MXFP4" and _is_in_big_endian_gguf(blocks):
        raise _core.Error(
            "lut_from_gguf: the tensor is in a big-endian GGUF file, but must be in a "
            "little-endian one; gguf-convert-endian converts it"
        )
    if rotary_heads is not None:
        blocks = _in_halves(blocks, rotary_heads)
    return _core.lut_from_gguf({"blocks": blocks, "ggml_type": name})


def lut_from_arrays(arrays: Mapping[str, Array]) -> _core.LutWeights:
    """Makes weights of their stored arrays.

    Args:
        arrays: What `LutWeights.to_arrays` returned, in this or any earlier release.

    Returns:
        The same weights, on the CPU.

    Raises:
        Error: If an array is missing or unknown, or has the wrong shape or dtype. Also if the
            format is newer than this release.
    """
    if not isinstance(arrays, Mapping):
        raise _core.Error(
            f"lut_from_arrays: arrays is a {type(arrays).__name__}, but must be a dict"
        )
    return _core.lut_from_arrays(dict(arrays))


def lut_matmul(
    x: ArrayT,
    weights: _core.LutWeights,
    *,
    bias: Array | None = None,
    scale: Array | float | None = None,
    offset: Array | float | None = None,
    out_dtype: DType = "int32",
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Multiplies int8 activations by the transposed weights, with exact sums.

    Args:
        x: int8 `[M, K]`.
        weights: `[N, K]`, with codes of 1, 2 or 4 bits and no scales.
        bias: int32 `[N]`, added to the sums.
        scale: float32 `[N]` or one number, by which the sums are then multiplied. It is not for an
            int32 result.
        offset: `[N]` or one number, added after rounding. It is only for an int8 result.
        out_dtype: int32, int8, float16, bfloat16 or float32. int8 and float16 saturate.
        plan: From `plan_lut_matmul`, for the same problem. By default the call plans for itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[M, N]`, of `out_dtype`.

    Raises:
        Error: If shapes, dtypes or devices disagree. Also if a sum could wrap, which is when
            `128 * K * max|table| + max|bias|` reaches `2**31`.
    """
    arguments = {
        "x": x,
        "weights": weights,
        "bias": bias,
        "scale": scale,
        "offset": offset,
        "out_dtype": out_dtype,
        "plan": plan,
        "out": out,
    }
    result: ArrayT = call("lut_matmul", _core.run, arguments, (scale,))
    return result


def plan_lut_matmul(
    *,
    m: int,
    n: int,
    k: int,
    bits: int,
    group: Sequence[int],
    table_range: Sequence[int] | None = None,
    target: Target = "host",
) -> _core.Plan:
    """Plans `lut_matmul`, whatever the dtype of its result.

    Args:
        m: The rows of `x`.
        n: The rows of the weights.
        k: The columns of both.
        bits: 1, 2 or 4.
        group: `(gN, gK)`, as `LutWeights.group` gives it.
        table_range: As `LutWeights.table_range` gives it. The plan then serves only tables within
            that range.
        target: `"host"`, `"cuda"`, a chip's name, an `.ini` or `.json` file, or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("lut_matmul", locals())


def lut_linear(
    x: ArrayT,
    weights: _core.LutWeights,
    bias: Array | None = None,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Computes `x @ weights.T + bias` on quantised weights.

    Each row of `x` is rounded to int8 by itself, in groups along K. So a row's result does not
    depend on the other rows.

    Args:
        x: `[..., K]`, in float32, float16 or bfloat16, with a dense last axis.
        weights: `[N, K]`. For a CUDA `x`, move them with `weights.to("cuda")` first.
        bias: `[N]`, in any of those dtypes.
        plan: From `plan_lut_linear`, for the same problem. By default the call plans for itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[..., N]`, of the dtype of `x`.

    Raises:
        Error: If shapes, dtypes or devices disagree, or the weights have experts.
    """
    arguments = {"x": x, "weights": weights, "bias": bias, "plan": plan, "out": out}
    result: ArrayT = call("lut_linear", _core.run, arguments, (x, bias))
    return result


def plan_lut_linear(
    *,
    m: int,
    n: int,
    k: int,
    bits: int,
    group: Sequence[int],
    table_range: Sequence[int] | None = None,
    format: int | None = None,
    target: Target = "host",
) -> _core.Plan:
    """Plans `lut_linear` for a CPU or a GPU, whatever the dtype of `x`.

    Args:
        m: The rows of `x`, over all of its leading axes.
        n: The rows of the weights.
        k: The columns of both.
        bits: As `LutWeights.bits` gives it.
        group: `(gN, gK)`, as `LutWeights.group` gives it.
        table_range: As in `plan_lut_matmul`.
        format: As `LutWeights.format` gives it. A GPU's plan serves only that format. The default
            is 1 for codes of 1, 2 or 4 bits.
        target: A CPU or a GPU, as `"host"`, `"cuda"`, a name, a `.json` file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("lut_linear", locals())

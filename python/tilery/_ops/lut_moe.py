from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tilery import _core
from tilery._ops._calls import call
from tilery._ops._plans import make_plan
from tilery._ops._types import Array, ArrayT, Target

Form: TypeAlias = _core.LutWeights | Mapping[str, Any]


def lut_grouped_linear(
    x: ArrayT,
    weights: _core.LutWeights,
    offsets: Array | Sequence[int],
    bias: Array | None = None,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Multiplies each run of rows by its own expert's matrix, as `lut_linear` would.

    Args:
        x: `[M, K]`, in float32, float16 or bfloat16, with its rows sorted by expert.
        weights: `[E, N, K]`, a matrix for each of E experts.
        offsets: int32 or int64 `[E + 1]`. Expert `e` takes rows `offsets[e]:offsets[e + 1]`. Rows
            outside all those runs give zeros.
        bias: `[E, N]`.
        plan: From `plan_lut_grouped_linear`, for the same problem. By default the call plans for
            itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[M, N]`, of the dtype of `x`.

    Raises:
        Error: If shapes disagree, the offsets fall or leave 0 to M, or a tensor is on a GPU.
    """
    arguments = {
        "x": x,
        "weights": weights,
        "offsets": offsets,
        "bias": bias,
        "plan": plan,
        "out": out,
    }
    result: ArrayT = call("lut_grouped_linear", _core.run, arguments, (x, bias))
    return result


def plan_lut_grouped_linear(
    *,
    m: int,
    experts: int,
    n: int,
    k: int,
    bits: int,
    group: Sequence[int],
    table_range: Sequence[int] | None = None,
    target: Target = "host",
) -> _core.Plan:
    """Plans `lut_grouped_linear`, whatever the offsets.

    Args:
        m: The rows of `x`.
        experts: How many experts there are.
        n: The rows of each expert's matrix.
        k: Its columns.
        bits: As `LutWeights.bits` gives it.
        group: As `LutWeights.group` gives it.
        table_range: As `LutWeights.table_range` gives it. The plan then serves only tables within
            that range.
        target: A CPU, as `"host"`, a `.json` file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("lut_grouped_linear", locals())


def lut_moe(
    x: ArrayT,
    topk_idx: Array | Sequence[Sequence[int]],
    topk_weights: Array | Sequence[Sequence[float]],
    gate: _core.LutWeights,
    up: _core.LutWeights,
    down: _core.LutWeights,
    *,
    activation: str = "silu",
    limit: float = 7.0,
    gate_bias: Array | None = None,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Runs a layer of a mixture of experts, on the CPU.

    Each of a token's experts computes `down(activation(gate(x)) * up(x))`. The result is their
    weighted sum. There are E experts, each with I intermediate values.

    Args:
        x: `[T, H]`, a row for each token, in float32, float16 or bfloat16.
        topk_idx: int32 or int64 `[T, top_k]`, each token's experts. -1 means no expert.
        topk_weights: `[T, top_k]`, in any dtype that `x` may have. They are not normalised.
        gate: `[E, I, H]`.
        up: `[E, I, H]`.
        down: `[E, H, I]`.
        activation: `"silu"`, `"gelu"`, `"gelu_tanh"`, `"relu"`, or gpt-oss's `"swiglu_oai"`.
        limit: Where `"swiglu_oai"` clamps. The others do not clamp.
        gate_bias: `[E, I]`.
        up_bias: `[E, I]`.
        down_bias: `[E, H]`, added before the expert's weight is applied.
        plan: From `plan_lut_moe`, for the same problem. By default the call plans for itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[T, H]`, of the dtype of `x`. A token with no expert gives zeros.

    Raises:
        Error: If shapes disagree, an id is out of range, the activation is unknown, or a tensor is
            on a GPU.
    """
    arguments = {
        "x": x,
        "topk_idx": topk_idx,
        "topk_weights": topk_weights,
        "gate": gate,
        "up": up,
        "down": down,
        "activation": activation,
        "limit": limit,
        "gate_bias": gate_bias,
        "up_bias": up_bias,
        "down_bias": down_bias,
        "plan": plan,
        "out": out,
    }
    inputs = (x, topk_weights, gate_bias, up_bias, down_bias)
    result: ArrayT = call("lut_moe", _core.run, arguments, inputs)
    return result


def _as_dict(form: Form) -> Any:
    if isinstance(form, _core.LutWeights):
        return {"bits": form.bits, "group": form.group}
    return dict(form) if isinstance(form, Mapping) else form


def plan_lut_moe(
    *,
    tokens: int,
    top_k: int,
    experts: int,
    hidden: int,
    intermediate: int,
    gate: Form,
    up: Form,
    down: Form,
    target: Target = "host",
) -> _core.Plan:
    """Plans `lut_moe`, whatever the routing, the dtype and the activation.

    Args:
        tokens: T, the rows of `x`.
        top_k: How many experts each token chooses.
        experts: E, how many there are.
        hidden: H, the columns of `x`.
        intermediate: I, the rows of an expert's `gate`.
        gate: Weights of the form to plan for. Or a dict with `bits`, `group` and perhaps
            `table_range`, as `plan_lut_linear` takes them.
        up: The same for `up`.
        down: The same for `down`.
        target: A CPU, as `"host"`, a `.json` file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    gate, up, down = _as_dict(gate), _as_dict(up), _as_dict(down)
    return make_plan("lut_moe", locals())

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
    """`lut_linear` of rows offsets[e]:offsets[e + 1] with expert e: [M, K] to [M, N], on the CPU.

    Args:
        weights: [E, N, K].
        offsets: int32 or int64 [E + 1], from 0 to M and never falling. Rows before the first and
            from the last on give zeros.
        bias: [E, N].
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
    """A plan for m rows of x, whatever the offsets are. The target must be a CPU."""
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
    """Each token's weighted sum of down(act(gate(x)) * up(x)): [T, H] to [T, H], on the CPU.

    Args:
        topk_idx: int32 or int64 [T, top_k], each token's experts. -1 is none.
        topk_weights: [T, top_k], in float32, float16 or bfloat16.
        gate, up: [E, I, H].
        down: [E, H, I].
        activation: "silu", "gelu", "gelu_tanh", "relu", or gpt-oss's "swiglu_oai".
        limit: where "swiglu_oai" clamps. The others do not.
        gate_bias, up_bias: [E, I].
        down_bias: [E, H], added before the expert's weight is applied.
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
    """A plan for any routing, dtype and activation. The target must be a CPU.

    Args:
        gate, up, down: weights of the form to plan for; or a dict with `bits`, `group` and perhaps
            `table_range`, as `plan_lut_linear` takes them.
    """
    gate, up, down = _as_dict(gate), _as_dict(up), _as_dict(down)
    return make_plan("lut_moe", locals())

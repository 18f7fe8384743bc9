"""The quantised experts of one layer."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._torch.fused_experts import BIASES, MATRICES, Recipe
from tilery._torch.lut_moe import lut_moe_op
from tilery._torch.packed_layer import PackedLayer, Weights, frozen, shape_of


class Projection(PackedLayer):
    """One matrix for each expert, and perhaps a bias for each."""

    bias: Tensor | None

    def __init__(self, name: str, weights: Weights, bias: Tensor | None) -> None:
        super().__init__()
        self.shape = shape_of("LutExperts", name, weights, "ENK")
        if bias is not None and bias.shape != self.shape[:2]:
            raise tilery.Error(
                f"LutExperts: {name}_bias has shape {tuple(bias.shape)}, "
                f"but must have {self.shape[:2]}"
            )
        self.register_parameter("bias", frozen(None if bias is None else bias.contiguous()))
        self._register(weights, weights.device)

    def extra_repr(self) -> str:
        return f"{list(self.shape)}, bits={self._bits()}, bias={self.bias is not None}"

    def _shape(self) -> tuple[int, ...]:
        return self.shape


class LutExperts(torch.nn.Module):
    """`tilery.lut_moe` as a module, which is called as transformers calls its fused experts.

    `gate`, `up` and `down` each become a submodule of that name. Each has a `weight`, a `bias` and
    a buffer `packed`, as a `LutLinear` has.

    Args:
        gate: `LutWeights` of shape `[E, I, H]`.
        up: `[E, I, H]`.
        down: `[E, H, I]`.
        activation: As in `tilery.lut_moe`.
        limit: As in `tilery.lut_moe`.
        gate_bias: `[E, I]`.
        up_bias: `[E, I]`.
        down_bias: `[E, H]`.

    Raises:
        tilery.Error: If the weights are not quantised, or the shapes do not fit each other.
    """

    # How the float module that this one replaced held its weights.
    _recipe: Recipe | None = None

    def __init__(
        self,
        gate: Weights,
        up: Weights,
        down: Weights,
        *,
        activation: str = "silu",
        limit: float = 7.0,
        gate_bias: Tensor | None = None,
        up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.gate = Projection("gate", gate, gate_bias)
        self.up = Projection("up", up, up_bias)
        self.down = Projection("down", down, down_bias)
        self.num_experts, inner, hidden = self.gate.shape
        if (up.shape, down.shape) != (gate.shape, (self.num_experts, hidden, inner)):
            raise tilery.Error(
                f"LutExperts: gate, up and down have shapes {gate.shape}, {up.shape} and "
                f"{down.shape}, but must be [E, I, H], [E, I, H] and [E, H, I]"
            )
        self.activation, self.limit = activation, float(limit)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Computes each token's weighted sum of its experts, on the CPU.

        Args:
            hidden_states: `[T, H]`, in float32, float16 or bfloat16.
            top_k_index: int32 or int64 `[T, top_k]`, each token's experts. -1 means no expert.
            top_k_weights: `[T, top_k]`.

        Returns:
            `[T, H]`, with the dtype and the device of `hidden_states`.

        Raises:
            tilery.Error: If an id is out of range, or the shapes disagree.
        """
        parts = (self.gate, self.up, self.down)
        routed = (x.cpu().contiguous() for x in (hidden_states, top_k_index, top_k_weights))
        biases = (None if part.bias is None else part.bias.cpu() for part in parts)
        result: Tensor = lut_moe_op(
            *routed, *(part.packed for part in parts), self.activation, self.limit, *biases
        )
        return result.to(hidden_states.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        for name in MATRICES | BIASES:
            floats = state.get(prefix + name)
            if not (self._recipe and isinstance(floats, Tensor) and floats.is_floating_point()):
                continue
            for part, tensor in self._recipe.split(name, state.pop(prefix + name)).items():
                if name in MATRICES:
                    getattr(self, part)._fit_into(state, f"{prefix}{part}.", tensor)
                else:
                    state[prefix + part.replace("_", ".")] = tensor
        super()._load_from_state_dict(state, prefix, *more)

    def extra_repr(self) -> str:
        """Returns the activation, for printing."""
        limit = f", limit={self.limit}" if self.activation == "swiglu_oai" else ""
        return f"activation={self.activation!r}{limit}"


LutExperts.__module__ = "tilery.nn"  # What pickles name.

"""Finds out whether a module of float experts computes what `lut_moe` does.

transformers has some seventy such classes, and their differences are in code: a clamp, a norm, an
expert that is the identity. So no name is trusted. The class is run on small random weights.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional

# The parameters of such a module, and what `LutExperts` calls their parts.
MATRICES = {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}
BIASES = {"gate_up_proj_bias": ("gate_bias", "up_bias"), "down_proj_bias": ("down_bias",)}

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": functional.relu,
}

# Of the trial's tokens: where the activations bend and so differ, and then beyond any clamp.
_TRIAL_SIZES = (0.3, 1.0, 1.0, 1.0, 2.0, 2.0, 10.0, 1e3, 1e5)

# Between float32's rounding in these short sums, and the 1e-4 by which the two GELUs differ.
_TOLERANCE = 2e-5


class Recipe(NamedTuple):
    is_transposed: bool  # Its matrices are [E, K, N].
    is_interleaved: bool  # The rows of gate and up alternate.
    activation: str
    limit: float | None

    def split(self, name: str, tensor: Tensor) -> dict[str, Tensor]:
        """Views of one parameter, as `LutExperts` takes them."""
        parts = (MATRICES | BIASES)[name]
        if self.is_transposed and name in MATRICES:
            tensor = tensor.transpose(1, 2)
        if self.is_interleaved:
            return {part: tensor[:, i :: len(parts)] for i, part in enumerate(parts)}
        return dict(zip(parts, tensor.chunk(len(parts), 1), strict=True))


def looks_fused(layer: Module) -> bool:
    found = (getattr(layer, name, None) for name in MATRICES)
    return all(isinstance(tensor, Tensor) and tensor.ndim == 3 for tensor in found)


def tensors_of(layer: Module) -> dict[str, Tensor]:
    found = {name: getattr(layer, name, None) for name in MATRICES | BIASES}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def _shapes(experts: int, hidden: int, inner: int, is_transposed: bool) -> dict[str, Any]:
    step = -1 if is_transposed else 1
    return {
        "gate_up_proj": (experts, *(2 * inner, hidden)[::step]),
        "down_proj": (experts, *(hidden, inner)[::step]),
        "gate_up_proj_bias": (experts, 2 * inner),
        "down_proj_bias": (experts, hidden),
    }


def _candidates(layer: Module, is_transposed: bool) -> Iterator[Recipe]:
    limit = getattr(layer, "limit", getattr(layer, "swiglu_limit", None))
    for is_interleaved in (False, True):
        yield from (Recipe(is_transposed, is_interleaved, name, None) for name in _ACTIVATIONS)
        if isinstance(limit, int | float):
            yield Recipe(is_transposed, is_interleaved, "swiglu_oai", float(limit))


def _compute(recipe: Recipe, tensors: dict[str, Tensor], x: Tensor, ids: Tensor) -> Tensor:
    """What each of a token's experts gives, by `lut_moe`'s definition: [T, k, H]."""
    parts = {part: t for name in tensors for part, t in recipe.split(name, tensors[name]).items()}

    def project(name: str, rows: Tensor) -> Tensor:
        product = (parts[name][ids] * rows[:, :, None]).sum(-1)
        return product + parts[f"{name}_bias"][ids] if f"{name}_bias" in parts else product

    gate, up = project("gate", x[:, None]), project("up", x[:, None])
    if recipe.limit is None:
        return project("down", _ACTIVATIONS[recipe.activation](gate) * up)
    gate, up = gate.clamp(max=recipe.limit), up.clamp(-recipe.limit, recipe.limit)
    return project("down", gate * torch.sigmoid(1.702 * gate) * (up + 1))


def _trial(layer: Module, experts: int, is_transposed: bool) -> Recipe | None:
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    hidden, tokens = 8, len(_TRIAL_SIZES)
    shapes = _shapes(experts, hidden, 12, is_transposed)
    tensors = {name: normal(*shapes[name]) / 3 for name in tensors_of(layer)}
    x = normal(tokens, hidden) * torch.tensor(_TRIAL_SIZES, dtype=torch.float32)[:, None]
    ids = torch.tensor([[0, experts - 1], [experts // 2, 0]] * tokens)[:tokens, :experts]
    weights = normal(*ids.shape).sigmoid()

    small = copy.copy(layer)
    vars(small).update(tensors, _parameters={}, training=False)
    # Without transformers' choice among implementations, some of which need a GPU.
    forward = inspect.unwrap(type(layer).forward)
    try:
        found = forward(small, x.clone(), ids.clone(), weights.clone())
    except Exception:  # It wants other arguments, or relies on its own sizes.
        return None
    is_called_so = len(inspect.signature(forward).parameters) == 4
    if not (is_called_so and isinstance(found, Tensor) and found.shape == x.shape):
        return None
    for recipe in _candidates(layer, is_transposed):
        expected = (_compute(recipe, tensors, x, ids) * weights[:, :, None]).sum(1)
        if ((found - expected).norm(dim=1) <= _TOLERANCE * expected.norm(dim=1)).all():
            return recipe
    return None


def recognise(layer: Module) -> Recipe | None:
    """None unless the layer is experts, and `LutExperts` can stand in for it."""
    if not looks_fused(layer) or getattr(layer, "_is_expert_parallel", False):
        return None
    tensors = tensors_of(layer)
    state = {name for name, _ in (*layer.named_parameters(), *layer.named_buffers())}
    if not state <= tensors.keys():
        return None
    experts, *sizes = tensors["down_proj"].shape
    for is_transposed in (False, True):
        hidden, inner = sizes[::-1] if is_transposed else sizes
        shapes = _shapes(experts, hidden, inner, is_transposed)
        if experts and all(tensor.shape == shapes[name] for name, tensor in tensors.items()):
            with torch.device("cpu"), torch.no_grad(), torch.autocast("cpu", enabled=False):
                return _trial(layer, experts, is_transposed)
    return None

"""PyTorch modules."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._arrays import to_torch
from tilery._torch.layers import ARRAYS, aligned, is_linear, output_layers, swap, weight_of
from tilery._torch.lut_matmul import gpu_weights_tensor, lut_linear_op, weights_tensor

__all__ = ["LutLinear", "quantize_linears"]


class LutLinear(torch.nn.Module):
    """`torch.nn.Linear` with quantised weights. Its `state_dict` holds their stored form."""

    def __init__(self, weights: tilery.LutWeights, bias: Tensor | None = None) -> None:
        super().__init__()
        if not isinstance(weights, tilery.LutWeights):
            raise tilery.Error(
                f"LutLinear: weights is a {type(weights).__name__}, but must be LutWeights; "
                "see LutLinear.from_float"
            )
        # An empty buffer goes wherever the module is moved or loaded, and the weights follow.
        place = torch.empty(0, dtype=torch.uint8, device=weights.device)
        self.register_buffer("_place", place, persistent=False)
        self._hold(weights)
        self.bias = None if bias is None else torch.nn.Parameter(aligned(bias.detach()), False)

    @classmethod
    def from_float(cls, layer: torch.nn.Module, *, bits: int, group_size: int = 128) -> "LutLinear":
        """From a `torch.nn.Linear`, or transformers' `Conv1D`. The fitting is done on the CPU."""
        weight = weight_of(layer)
        on_host = weight.cpu() if weight.is_cuda else weight
        weights = tilery.lut_quantize(on_host, bits=bits, group_size=group_size)
        bias: Any = layer.bias
        return cls(weights.to(weight.device), bias)

    @property
    def weight(self) -> tilery.LutWeights:
        return self._weights

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 0 and x.stride(-1) != 1:
            x = x.contiguous()
        if torch.compiler.is_compiling():
            traced: Tensor = lut_linear_op(
                x, self._packed, self.out_features, self.bias, self._gpu_packed
            )
            return traced
        return tilery.lut_linear(x, self._weights, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bits={self._weights.bits}, bias={self.bias is not None}"
        )

    def _apply(self, *args: Any, **options: Any) -> "LutLinear":
        super()._apply(*args, **options)  # type: ignore[no-untyped-call]
        self._hold(self._weights)
        return self

    def _hold(self, weights: tilery.LutWeights) -> None:
        place = self.get_buffer("_place")
        self._weights = weights = weights.to(place.device if place.is_cuda else "cpu")
        self._gpu_packed = gpu_weights_tensor(weights)
        self._packed = weights_tensor(weights)
        self.out_features, self.in_features = weights.shape

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_packed", "_gpu_packed")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._hold(self._weights)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(state, prefix, *args)
        for name, array in self._weights.to_arrays().items():
            state[prefix + name] = array if isinstance(array, Tensor) else to_torch(torch, array)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        arrays = {name: state.pop(prefix + name) for name in ARRAYS if prefix + name in state}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        if not arrays:
            missing.append(prefix + "codes")
            return
        weights = tilery.lut_from_arrays(arrays)
        if weights.shape == self._weights.shape:
            self._hold(weights)
        else:
            errors.append(f"{prefix}codes are for {weights.shape}, not {self._weights.shape}")


def quantize_linears(
    model: torch.nn.Module,
    *,
    bits: int,
    group_size: int = 128,
    skip: Collection[str] | None = None,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> list[str]:
    """Swaps a model's `Linear` and `Conv1D` layers for `LutLinear`, and returns their names.

    If any layer is refused, the model is left as it was.

    Args:
        skip: layers to leave, by their whole name or its last parts. Default: a transformers
            model's output layer, where rounding does the most harm.
        progress: wraps the list of names, as `tqdm` does.
    """
    if is_linear(model):
        raise tilery.Error("quantize_linears: the model is one layer; use LutLinear.from_float")
    layers = {n: m for n, m in model.named_modules(remove_duplicate=False) if is_linear(m)}
    # Mamba's mixers multiply by this layer's weight themselves.
    left = {name for name in layers if name.endswith(".dt_proj")}
    if skip is None:
        left.update(output_layers(model))
    for ending in [skip] if isinstance(skip, str) else skip or ():
        matches = {name for name in layers if f".{name}".endswith(f".{ending}")}
        if not matches:
            raise tilery.Error(f"quantize_linears: skip has {ending!r}, but no linear layer does")
        left |= matches
    names = [name for name in layers if name not in left]

    swapped: dict[torch.nn.Module, LutLinear] = {}
    for name in progress(names):
        try:
            if (layer := layers[name]) not in swapped:
                swapped[layer] = LutLinear.from_float(layer, bits=bits, group_size=group_size)
        except tilery.Error as error:
            raise tilery.Error(f"{name}: {error}") from None
    for name in names:
        swap(model, name, swapped[layers[name]])
    return names

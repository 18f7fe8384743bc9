"""The quantised linear layer."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery import _core
from tilery._ops._arrays import is_traced
from tilery._ops._calls import run_now
from tilery._torch.layer_weight import LayerWeight
from tilery._torch.layers import aligned, is_linear, weight_of
from tilery._torch.lut_matmul import (
    forget_gpu_forms,
    gpu_form,
    lut_linear_op,
    run_packed,
    weights_tensor,
)


def fit(weight: Tensor, bits: int, group_size: int) -> tilery.LutWeights:
    on_host = weight.cpu() if weight.is_cuda else weight
    return tilery.lut_quantize(on_host, bits=bits, group_size=group_size)


def _packed_copy(weights: tilery.LutWeights | LayerWeight) -> Tensor:
    """Loading writes to a layer's tensor, which must not change the weights that it was made of."""
    with torch.inference_mode(False):
        return weights_tensor(weights).clone()


def _require_only_multiplies(layer: torch.nn.Module) -> None:
    """A parametrised weight passes, since its value is all that a call would use."""
    is_plain = is_linear(layer) or type(layer).forward is torch.nn.Linear.forward
    if not is_plain or "forward" in vars(layer) or layer._forward_hooks or layer._forward_pre_hooks:
        raise tilery.Error(
            f"LutLinear: this {type(layer).__name__} has a hook or a forward of its own, which "
            "would be lost; for its weights alone, use LutLinear(lut_quantize(weight), bias)"
        )


def _tell_transformers() -> None:
    """Without our quantiser, its `save_pretrained` would write layers that nothing loads."""
    if "transformers.core_model_loading" in sys.modules:  # With any model, from release 5 on.
        import_module("tilery.compat._hf.quantizer")


class LutLinear(torch.nn.Module):
    """`torch.nn.Linear` with quantised weights, which are all in its one uint8 buffer `packed`."""

    packed: Tensor
    bias: Tensor | None

    # Empty. It is moved and cast as a float weight would be, and so gives the device and the dtype.
    _place: Tensor

    # Set where a model keeps this layer in float32 among narrower ones, which would overflow.
    _widens_input = False

    def __init__(
        self, weights: tilery.LutWeights | LayerWeight, bias: Tensor | None = None
    ) -> None:
        super().__init__()
        if not isinstance(weights, tilery.LutWeights | LayerWeight):
            raise tilery.Error(
                f"LutLinear: weights is a {type(weights).__name__}, but must be LutWeights; "
                "see LutLinear.from_float"
            )
        self.out_features, self.in_features = weights.shape
        frozen = None if bias is None else torch.nn.Parameter(aligned(bias.detach()), False)
        self.register_parameter("bias", frozen)
        self._register(weights, weights.device)

    @classmethod
    def from_float(cls, layer: torch.nn.Module, *, bits: int, group_size: int = 128) -> "LutLinear":
        """From a `torch.nn.Linear`, or transformers' `Conv1D`. The fitting is done on the CPU."""
        weight = weight_of(layer)
        _require_only_multiplies(layer)
        bias: Any = layer.bias
        return cls(fit(weight, bits, group_size), bias).to(weight.device, weight.dtype)

    @property
    def weight(self) -> LayerWeight:
        """It may be assigned `LutWeights`, or floats to quantise with the same bits and groups."""
        shape = (self.out_features, self.in_features)
        return LayerWeight(self.packed, shape, self._place.dtype, self._place.device)

    def forward(self, input: Tensor) -> Tensor:  # Named as torch.nn.Linear's is.
        x, buffers = input, self._buffers  # Looking a buffer up as an attribute takes longer.
        packed: Any = buffers["packed"]
        place: Any = buffers["_place"]
        device = "cuda" if place.is_cuda else "cpu"
        if torch.is_autocast_enabled(device):
            x = x.to(torch.get_autocast_dtype(device))
        elif self._widens_input:
            x = x.to(place.dtype)
        bias, result = self.bias, None
        if not torch.compiler.is_dynamo_compiling() and type(x) is Tensor and not x.is_meta:
            arguments = {"x": x, "packed": packed, "n": self.out_features, "bias": bias}
            try:  # The same as the op, without the dispatcher's time.
                result = run_now("lut_linear", run_packed, arguments, (x, bias), ())
            except tilery.Error:
                if not is_traced():  # C++ refuses any tensor while there is a tracer.
                    raise
        return lut_linear_op(x, packed, self.out_features, bias) if result is None else result  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        header = self._header()
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bits={header and header[2]}, bias={self.bias is not None}"
        )

    def _header(self) -> tuple[int, int, int, int, int, tuple[str, ...]] | None:
        """None on the meta device, and from `to_empty` until the layer is loaded."""
        try:
            return _core.describe_packed(self.packed)
        except tilery.Error:
            return None

    def _register(self, weights: tilery.LutWeights | LayerWeight, device: Any) -> None:
        dtype = getattr(weights if self.bias is None else self.bias, "dtype", None)
        self.register_buffer("packed", _packed_copy(weights))
        self.register_buffer("_place", torch.empty(0, dtype=dtype, device=device), persistent=False)
        self._upload()
        _tell_transformers()

    def _upload(self) -> None:
        """Now, because a first call may be captured in a CUDA graph."""
        if self._place.is_cuda and self._header():
            gpu_form(self.packed, self._place.device)

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.weight.shape:
            raise tilery.Error(
                f"LutLinear: the weights have shape {shape}, but the layer has {self.weight.shape}"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            if not isinstance(value, tilery.LutWeights | LayerWeight):
                value = fit(value, self.weight.bits, self.weight.group[1])
            self._require_shape(value.shape)
            name, value = "packed", _packed_copy(value)
        super().__setattr__(name, value)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> "LutLinear":
        packed, device = self.packed, self._place.device

        def convert_packed() -> Tensor:
            """It stays bytes, and stays on the host: a GPU reads a form of its own."""
            probe = convert(packed.new_empty(0))
            if probe.dtype == torch.uint8 and not probe.is_cuda:
                return convert(packed)
            if packed.is_meta and not probe.is_meta:
                return torch.zeros_like(packed, device="cpu")
            return packed

        super()._apply(lambda t: convert_packed() if t is packed else convert(t), recurse)  # type: ignore[no-untyped-call]
        if self._place.device != device:
            forget_gpu_forms(packed)
            self._upload()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_weights" in state:  # Release 0.1 pickled LutWeights.
            self._register(vars(self).pop("_weights"), self._place.device)
        elif self.packed.is_cuda:  # By torch.load's map_location.
            self.packed = self.packed.cpu()
        _tell_transformers()

    def _packed_from(self, arrays: dict[str, Any], prefix: str, missing: list[str]) -> Any:
        """An array counts as lost if the layer's weights have one of that name."""
        header = self._header()
        needed = header[5] if header else _core.lut_array_names
        if lost := [prefix + name for name in needed if name not in arrays]:
            missing += lost
            return None
        on_host = {name: a.cpu() if isinstance(a, Tensor) else a for name, a in arrays.items()}
        return _packed_copy(tilery.lut_from_arrays(on_host))

    def _checked(self, packed: Any) -> Any:
        if not isinstance(packed, Tensor):
            raise tilery.Error(f"it is a {type(packed).__name__}, but must be a tensor")
        if not packed.is_meta:
            packed = packed.cpu().contiguous()
            self._require_shape(_core.lut_from_packed(packed).shape)
        return packed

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
        key = f"{prefix}packed"
        names = (
            []
            if key in state
            else [name for name in _core.lut_array_names if prefix + name in state]
        )
        arrays = {name: state.pop(prefix + name) for name in names}
        packed = None
        try:
            if arrays:
                packed = self._packed_from(arrays, prefix, missing)
            if packed is not None or key in state:
                packed = self._checked(state.pop(key, packed))
        except tilery.Error as error:
            errors.append(f"{prefix}{'codes' if arrays else 'packed'}: {error}")
            return

        assigns = metadata.get("assign_to_params_buffers", False)
        if packed is not None:
            if packed.shape != self.packed.shape:  # Other bits or groups take another size.
                with torch.inference_mode(False):
                    self.packed = self.packed.new_empty(packed.shape)
            state[key] = packed
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        if arrays and key in missing:
            missing.remove(key)
        if assigns and self.bias is not None:
            self._place = self.bias.new_empty(0)
        elif assigns and self._place.is_meta:
            self._place = torch.empty_like(self._place, device=self.packed.device)
        forget_gpu_forms(self.packed)
        self._upload()


LutLinear.__module__ = "tilery.nn"  # What pickles name.

"""What the quantised layers share: weights in one uint8 buffer, which is moved, loaded and tied."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery import _core
from tilery._torch.layer_weight import LayerWeight
from tilery._torch.layers import aligned
from tilery._torch.lut_matmul import weights_tensor

Weights = tilery.LutWeights | LayerWeight

# No weights are without these.
BASIC_ARRAYS = ("codes", "tables", "layout")


def fit(weight: Tensor, bits: int, group_size: int) -> tilery.LutWeights:
    on_host = weight.cpu() if weight.is_cuda else weight
    return tilery.lut_quantize(on_host, bits=bits, group_size=group_size)


class FreshWeight(LayerWeight):
    """Bytes that no layer holds yet, so the layers that are made of them need no copy."""

    @classmethod
    def of(cls, weights: tilery.LutWeights) -> "FreshWeight":
        return cls(_packed_copy(weights), weights.shape, torch.float32, torch.device("cpu"))


def _packed_copy(weights: Weights) -> Tensor:
    """Loading writes to a layer's tensor, which must not change the weights that it was made of."""
    if isinstance(weights, FreshWeight):
        return weights.packed
    with torch.inference_mode(False):
        return weights_tensor(weights).clone()


def shape_of(owner: str, name: str, weights: Weights, axes: Sequence[str]) -> tuple[int, ...]:
    if not isinstance(weights, Weights):
        raise tilery.Error(
            f"{owner}: {name} is a {type(weights).__name__}, but must be LutWeights; "
            "see tilery.lut_quantize"
        )
    if len(weights.shape) != len(axes):
        raise tilery.Error(
            f"{owner}: {name} has shape {weights.shape}, but must be [{', '.join(axes)}]"
        )
    return weights.shape


def frozen(tensor: Tensor | None) -> torch.nn.Parameter | None:
    return None if tensor is None else torch.nn.Parameter(aligned(tensor.detach()), False)


def _tell_transformers() -> None:
    """Without our quantiser, its `save_pretrained` would write layers that nothing loads."""
    if "transformers.core_model_loading" in sys.modules:  # With any model, from release 5 on.
        import_module("tilery.compat._hf.quantizer")


class PackedLayer(torch.nn.Module):
    packed: Tensor

    # Empty. It is moved and cast as a float weight would be, and so gives the device and the dtype.
    _place: Tensor

    # The layers that were given the same `packed` as this one, with this one.
    _tied: Sequence["PackedLayer"] = ()

    @property
    def weight(self) -> LayerWeight:
        """The quantised weights, with `shape`, `bits`, `group` and `dequantize()`.

        They cannot be written to in place. You may assign `LutWeights` of the same shape, or floats
        to quantise with the same bits and groups.
        """
        return LayerWeight(self.packed, self._shape(), self._place.dtype, self._place.device)

    def _shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _settle(self, dtype: torch.dtype | None, device: Any) -> None:
        self.register_buffer("_place", torch.empty(0, dtype=dtype, device=device), persistent=False)

    def _renew(self, stale: Tensor | None = None) -> None:
        """Called when the weights or the device have changed. `stale` was `packed` until then."""

    def _header(self) -> Any:
        """None on the meta device, and from `to_empty` until the layer is loaded."""
        try:
            return _core.describe_packed(self.packed)
        except tilery.Error:
            return None

    def _bits(self) -> int | None:
        header = self._header()
        return header[2] if header else None

    def _register(self, weights: Weights, device: Any) -> None:
        bias = self._parameters.get("bias")
        self.register_buffer("packed", _packed_copy(weights))
        self._settle(getattr(weights if bias is None else bias, "dtype", None), device)
        self._renew()
        _tell_transformers()

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self._shape():
            raise tilery.Error(
                f"{type(self).__name__}: the weights have shape {shape}, "
                f"but the layer has {self._shape()}"
            )

    def _share(self, old: Tensor) -> None:
        """Hands a new `packed` on to the layers that held the old one too."""
        for layer in self._tied:
            if layer.packed is old:
                layer.packed = self.packed

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            if isinstance(value, LayerWeight) and value.packed is self.packed:
                return  # A model that ties its layers again.
            if not isinstance(value, Weights):
                value = fit(value, self.weight.bits, self.weight.group[1])
            self._require_shape(value.shape)
            name, value = "packed", _packed_copy(value)
        super().__setattr__(name, value)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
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
        self._share(packed)
        if self._place.device != device:
            self._renew(packed)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_weights" in state:  # Release 0.1 pickled LutWeights.
            self._register(vars(self).pop("_weights"), self._place.device)
        elif self.packed.is_cuda:  # By torch.load's map_location.
            self.packed = self.packed.cpu()
        _tell_transformers()

    def _fit_into(self, state: dict[str, Any], prefix: str, floats: Tensor) -> None:
        """For the state dict of a model in which this layer was left in float."""
        if header := self._header():  # A skeleton does not know its bits.
            state[f"{prefix}packed"] = _packed_copy(fit(floats, header[2], header[4]))

    def _needed(self, arrays: dict[str, Any]) -> Sequence[str]:
        """Format 2's layout lists its arrays. Format 1's does not say whether it has scales."""
        layout = arrays["layout"].tolist() if hasattr(arrays.get("layout"), "tolist") else None
        if isinstance(layout, list) and len(layout) == 6 and isinstance(layout[5], int):
            return [name for i, name in enumerate(_core.lut_array_names) if layout[5] >> i & 1]
        header = self._header()
        return BASIC_ARRAYS if header and "scales" not in header[5] else (*BASIC_ARRAYS, "scales")

    def _packed_from(self, arrays: dict[str, Any], prefix: str, missing: list[str]) -> Any:
        if lost := [prefix + name for name in self._needed(arrays) if name not in arrays]:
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
        key, old = f"{prefix}packed", self.packed
        own = {*self._parameters, *self._buffers}  # A subclass may have a tensor called "zeros".
        names = [] if key in state else [n for n in _core.lut_array_names if n not in own]
        arrays = {name: state.pop(prefix + name) for name in names if prefix + name in state}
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
        self._share(old)
        if assigns and (bias := self._parameters.get("bias")) is not None:
            self._settle(bias.dtype, bias.device)
        elif assigns and self._place.is_meta:
            self._settle(self._place.dtype, self.packed.device)
        self._renew(self.packed)

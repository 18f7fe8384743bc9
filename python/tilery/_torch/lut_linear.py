"""The quantised linear layer."""

from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._ops._arrays import is_traced
from tilery._ops._calls import run_now
from tilery._torch.layers import is_linear, weight_of
from tilery._torch.lut_matmul import forget_gpu_forms, gpu_form, lut_linear_op, run_packed
from tilery._torch.packed_layer import PackedLayer, Weights, fit, frozen, shape_of


def _require_only_multiplies(layer: torch.nn.Module) -> None:
    """A parametrised weight passes, since its value is all that a call would use."""
    is_plain = is_linear(layer) or type(layer).forward is torch.nn.Linear.forward
    if not is_plain or "forward" in vars(layer) or layer._forward_hooks or layer._forward_pre_hooks:
        raise tilery.Error(
            f"LutLinear: this {type(layer).__name__} has a hook or a forward of its own, which "
            "would be lost; for its weights alone, use LutLinear(lut_quantize(weight), bias)"
        )


class LutLinear(PackedLayer):
    """`torch.nn.Linear` with quantised weights, which are all in one uint8 buffer, `packed`.

    Args:
        weights: `LutWeights` of shape `[out_features, in_features]`. They are copied.
        bias: `[out_features]`, in float32, float16 or bfloat16.

    Raises:
        tilery.Error: If `weights` is not one quantised matrix.
    """

    bias: Tensor | None

    # Set where a model keeps this layer in float32 among narrower ones, which would overflow.
    _widens_input = False

    def __init__(self, weights: Weights, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = shape_of("LutLinear", "weights", weights, "NK")
        self.register_parameter("bias", frozen(bias))
        self._register(weights, weights.device)

    @classmethod
    def from_float(cls, layer: torch.nn.Module, *, bits: int, group_size: int = 32) -> "LutLinear":
        """Quantises a float layer. The fitting is done on the CPU.

        Args:
            layer: A `torch.nn.Linear`, or transformers' `Conv1D`.
            bits: 1, 2, 3, 4, 5, 6 or 8, for each weight.
            group_size: How many weights share a scale.

        Returns:
            A new layer, with the device and the dtype of `layer`.

        Raises:
            tilery.Error: If `layer` has a hook or a `forward` of its own, or a weight is not
                finite.
        """
        weight = weight_of(layer)
        _require_only_multiplies(layer)
        bias: Any = layer.bias
        return cls(fit(weight, bits, group_size), bias).to(weight.device, weight.dtype)

    def forward(self, input: Tensor) -> Tensor:  # Named as torch.nn.Linear's is.
        """Computes `tilery.lut_linear`. A backward pass through it raises `tilery.Error`.

        Args:
            input: `[..., in_features]`, in float32, float16 or bfloat16.

        Returns:
            `[..., out_features]`, in the dtype of the input, or autocast's.
        """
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
        """Returns the sizes and the bits, for printing."""
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bits={self._bits()}, bias={self.bias is not None}"
        )

    def _shape(self) -> tuple[int, ...]:
        return self.out_features, self.in_features

    def _renew(self, stale: Tensor | None = None) -> None:
        """The GPU's form is made now, because a first call may be captured in a CUDA graph."""
        if stale is not None:
            forget_gpu_forms(stale)
        if self._place.is_cuda and self._header():
            gpu_form(self.packed, self._place.device)


LutLinear.__module__ = "tilery.nn"  # What pickles name.

"""The float8 form in which `low_latency_dispatch` sends rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

import tilery

_GROUP = 128  # Elements that share a scale.
_LARGEST = 448.0  # Of float8_e4m3fn.
_LEAST_PEAK = 1e-4  # DeepEP's. It keeps the scale of a group of zeros from being 0.


@dataclass(frozen=True)
class Float8:
    round_scale: bool  # Up, to a power of two.
    use_ue8m0: bool  # A scale is only its exponent's byte, and four share an int32.

    def check(self, hidden: int) -> None:
        if self.use_ue8m0 and not self.round_scale:
            raise tilery.Error("use_ue8m0 needs round_scale")
        name, multiple = ("use_ue8m0", 4 * _GROUP) if self.use_ue8m0 else ("use_fp8", _GROUP)
        if hidden % multiple:
            raise tilery.Error(f"x has {hidden} columns, but {name} needs a multiple of {multiple}")

    def cast(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Values, and the scales to multiply them by."""
        groups = x.detach().float().reshape(len(x), x.shape[1] // _GROUP, _GROUP)
        peaks = groups.abs().amax(2).clamp(min=_LEAST_PEAK)
        scales = peaks * (1 / _LARGEST)
        if self.round_scale:
            # Any bit of the fraction carries into the exponent.
            exponents = (scales.view(torch.int32) + (2**23 - 1)) >> 23
            scales = (exponents << 23).view(torch.float32)
            factors = scales.reciprocal()
            if self.use_ue8m0:
                packed = exponents.to(torch.uint8).flatten().view(torch.int32)
                scales = packed.view(len(x), exponents.shape[1] // 4)
        else:
            factors = torch.full_like(peaks, _LARGEST) / peaks  # `448 / peaks` would round twice.
        return (groups * factors[..., None]).flatten(1).to(torch.float8_e4m3fn), scales

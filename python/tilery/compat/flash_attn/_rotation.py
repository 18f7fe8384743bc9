"""The rotation behind every rotary call: its checks, its gradient, and writing it in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, cast

import torch
from torch import Tensor

import tilery
from tilery._ops.attention import rotate
from tilery._torch.autograd import refuse_backward, refuse_tangents
from tilery.compat._values import can_read
from tilery.compat.flash_attn._checks import require_integers, require_tensor

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _Recorded(torch.autograd.Function):
    """Negating the sines transposes the map, even where xPos has scaled the tables."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, starts: Tensor, interleaved: bool
    ) -> Tensor:
        ctx.save_for_backward(cos, sin, starts)
        ctx.interleaved = interleaved
        return _turn(x.detach(), cos, sin, starts, interleaved)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin, starts = ctx.saved_tensors
        turned = _turn(gradient.contiguous(), cos, -sin, starts, ctx.interleaved)
        return turned, None, None, None, None


def _turn(x: Tensor, cos: Tensor, sin: Tensor, starts: Tensor, interleaved: bool) -> Tensor:
    if _is_recorded(x):
        return cast(Tensor, _Recorded.apply(x, cos, sin, starts, interleaved))
    return cast(Tensor, rotate(x.detach(), cos, sin, starts, interleaved=interleaved, advance=True))


def _is_recorded(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x.requires_grad


@dataclass(frozen=True)
class Rotation:
    """Where a call's tokens are, and which elements it pairs."""

    call: str
    interleaved: bool
    seqlen_offsets: Any
    cu_seqlens: Tensor | None = None
    conjugate: bool = False

    def of(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """A rotated copy of x [B, S, H, D] or, with `cu_seqlens`, [tokens, H, D]."""
        self._check(x, cos, sin)
        if self.cu_seqlens is None:
            return self._from(self._offsets(x.shape[0], x.device), x, cos, sin)
        positions, is_used = self._token_positions(self.cu_seqlens, x)
        turned = self._from(positions, x[:, None], cos, sin)[:, 0]
        if can_read(is_used) and is_used.all():
            return turned
        return turned.where(is_used[:, None, None], x)

    def in_place(self, x: Tensor, parts: Sequence[tuple[Any, Tensor, Tensor]]) -> Tensor:
        """Rotates x[index] for each (index, cos, sin). A refused call writes nothing."""
        require_tensor(self.call, "x", x, "...")
        # Autograd records no write to a leaf, so a copy carries the gradient back to it.
        is_leaf = _is_recorded(x) and (x if x._base is None else x._base).is_leaf
        result = x.clone() if is_leaf else x
        turned = [(index, self.of(result[index], cos, sin)) for index, cos, sin in parts]
        try:
            for index, values in turned:
                result[index].copy_(values)
            if is_leaf:
                x.detach().copy_(result.detach())
        except RuntimeError as error:
            raise tilery.Error(
                f"{self.call}: PyTorch cannot rotate this tensor in place; pass a clone of it. "
                f"Its reason: {error}"
            ) from error
        return result

    def _check(self, x: Tensor, cos: Tensor, sin: Tensor) -> None:
        call = self.call
        tokens = ("batch", "length") if self.cu_seqlens is None else ("tokens",)
        require_tensor(call, "x", x, *tokens, "heads", "size")
        if x.dtype not in _FLOATS:
            raise tilery.Error(f"{call}: x is {x.dtype}, but must be one of {_FLOATS}")
        for name, table in (("cos", cos), ("sin", sin)):
            require_tensor(call, name, table, "positions", "pairs")
            if not table.is_floating_point() or table.device != x.device:
                raise tilery.Error(
                    f"{call}: {name} is {table.dtype} on {table.device}, "
                    f"but must hold floats on {x.device}"
                )
        if sin.shape != cos.shape:
            raise tilery.Error(
                f"{call}: sin has shape {list(sin.shape)}, but cos has {list(cos.shape)}"
            )
        if 2 * cos.shape[1] > x.shape[-1]:
            raise tilery.Error(
                f"{call}: cos turns {2 * cos.shape[1]} elements, but a head has {x.shape[-1]}; "
                "a table has one column for each pair"
            )
        refuse_tangents(call, [x, cos, sin])

    def _offsets(self, batch: int, device: torch.device) -> Tensor:
        offsets = self.seqlen_offsets
        if isinstance(offsets, (Integral, torch.SymInt)):
            return torch.full((batch,), cast(int, offsets), dtype=torch.int64, device=device)
        require_integers(self.call, "seqlen_offsets", offsets, "batch")
        if offsets.shape[0] != batch:
            raise tilery.Error(
                f"{self.call}: seqlen_offsets has {offsets.shape[0]} entries, "
                f"but there are {batch} sequences"
            )
        # A copy, since a caller may advance its own before the backward pass.
        copy: Tensor = offsets.to(device, torch.int64, copy=True)
        return copy

    def _token_positions(self, cu_seqlens: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each packed row's position, and whether it is in a sequence at all."""
        require_integers(self.call, "cu_seqlens", cu_seqlens, "batch + 1")
        bounds, rows = cu_seqlens.to(x.device, torch.int64).contiguous(), x.shape[0]
        if bounds.shape[0] == 0 or (
            can_read(bounds) and (bounds[0] < 0 or bounds[-1] > rows or (bounds.diff() < 0).any())
        ):
            raise tilery.Error(
                f"{self.call}: cu_seqlens is {bounds}, but must be batch + 1 offsets that never "
                f"fall, within the {rows} rows of x"
            )
        tokens = torch.arange(rows, device=x.device)
        shifts = self._offsets(bounds.shape[0] - 1, x.device) - bounds[:-1]
        passed = torch.searchsorted(bounds, tokens, right=True)  # 1 in the first sequence.
        is_used = (passed > 0) & (passed < bounds.shape[0])
        positions = tokens + torch.nn.functional.pad(shifts, (1, 1))[passed]
        return positions.where(is_used, 0), is_used

    def _from(self, starts: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Rotates x [B, S, H, D], whose sequences begin at the positions `starts`."""
        if can_read(starts) and starts.shape[0] > 0:
            first, end = int(starts.min()), int(starts.max()) + x.shape[1]
            if first < 0 or end > cos.shape[0]:
                raise tilery.Error(
                    f"{self.call}: the tokens are at positions {first} to {end - 1}, "
                    f"but cos and sin have only 0 to {cos.shape[0] - 1}"
                )
        dtype = x.dtype if cos.dtype == sin.dtype == x.dtype else torch.float32
        cosines, sines = (table.detach().to(dtype).contiguous() for table in (cos, sin))
        rows = x if x.is_cpu else x.to(dtype)  # Only the CPU's kernel takes wider tables.
        rows = rows if rows.stride(-1) == 1 else rows.contiguous()
        sines = -sines if self.conjugate else sines
        turned = _turn(rows, cosines, sines, starts, bool(self.interleaved)).to(x.dtype)
        refuse_backward(f"{self.call}'s cos and sin", turned, [cos, sin])
        return turned

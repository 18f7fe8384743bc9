"""The bare rotation, which models such as ModernBERT wrap in autograd functions of their own."""

from torch import Tensor

from tilery.compat.flash_attn._rotation import Rotation

__all__ = ["apply_rotary"]


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """Rotates `x` as `apply_rotary_emb` does, with the same shapes and errors.

    With `conjugate` it turns the other way. It needs no Triton.
    """
    rotation = Rotation("apply_rotary", interleaved, seqlen_offsets, cu_seqlens, conjugate)
    return rotation.in_place(x, [(..., cos, sin)]) if inplace else rotation.of(x, cos, sin)

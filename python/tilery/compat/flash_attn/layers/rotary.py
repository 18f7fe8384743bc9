"""Rotary position embedding. Tables are [positions, pairs]; elements past the pairs are kept."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery.compat.flash_attn._checks import require_tensor
from tilery.compat.flash_attn._rotation import Rotation
from tilery.compat.flash_attn.ops.triton.rotary import apply_rotary

__all__ = [
    "RotaryEmbedding",
    "apply_rotary",
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
    "apply_rotary_emb_torch",
    "rotate_half",
]


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair `(a, b)` of the last axis into `(-b, a)`.

    Args:
        x: `[..., D]`.
        interleaved: A pair is two neighbours, and not one element from each half.

    Raises:
        tilery.Error: If D is odd.
    """
    require_tensor("rotate_half", "x", x, "size", "...")
    if x.shape[-1] % 2:
        raise tilery.Error(f"rotate_half: x's last axis has {x.shape[-1]} elements, an odd number")
    pairs = x.shape[-1] // 2
    axis, shape = (-1, (pairs, 2)) if interleaved else (-2, (2, pairs))
    a, b = x.reshape(*x.shape[:-1], *shape).unbind(axis)
    return torch.stack([-b, a], axis).flatten(-2)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """Rotates `x` in plain PyTorch, so that the tables get gradients too.

    Args:
        x: `[B, S, H, D]`.
        cos: `[S, pairs]` or `[B, S, pairs]`, with a row for each token.
        sin: Of the same shape.
        interleaved: A pair is two neighbours, and not one element from each half.

    Raises:
        tilery.Error: If the tables do not fit `x`.
    """
    call = "apply_rotary_emb_torch"
    for name, value in (("x", x), ("cos", cos), ("sin", sin)):
        require_tensor(call, name, value, "size", "...")
    size = 2 * cos.shape[-1]
    rows = zip(cos.shape[-2::-1], x.shape[-3::-1], strict=False)
    if sin.shape != cos.shape or size > x.shape[-1] or any(1 != a != b != 1 for a, b in rows):
        raise tilery.Error(
            f"{call}: cos and sin have shapes {list(cos.shape)} and {list(sin.shape)}, but for an "
            f"x of {list(x.shape)} each must have a row for each token and a column for each pair"
        )
    cos, sin = (
        torch.stack([table, table], -1 if interleaved else -2).flatten(-2).unsqueeze(-2)
        for table in (cos, sin)
    )
    turned, kept = x[..., :size], x[..., size:]
    return torch.cat([turned * cos + rotate_half(turned, interleaved) * sin, kept], -1)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates each token's heads by its position. It computes in float32, and rounds once.

    Args:
        x: `[B, S, H, D]` or, with `cu_seqlens`, `[tokens, H, D]`, in float32, float16 or bfloat16.
        cos: `[positions, pairs]`. It gets no gradient.
        sin: Of the same shape.
        interleaved: A pair is two neighbours, and not one element from each half.
        inplace: Write the result into `x`.
        seqlen_offsets: One integer or `[B]`, the position of each sequence's first token.
        cu_seqlens: `[B + 1]`, where each packed sequence begins.
        max_seqlen: Not needed.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        tilery.Error: If a position is outside the tables, or `2 * pairs` is more than D.
    """
    rotation = Rotation("apply_rotary_emb", interleaved, seqlen_offsets, cu_seqlens)
    return rotation.in_place(x, [(..., cos, sin)]) if inplace else rotation.of(x, cos, sin)


apply_rotary_emb_func = apply_rotary_emb


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _heads(which: int | slice) -> tuple[Any, ...]:
    return slice(None), slice(None), which


def _require_stacked(call: str, name: str, packed: Tensor, count: int) -> None:
    require_tensor(call, name, packed, "batch", "length", str(count), "heads", "size")
    if packed.shape[2] != count:
        raise tilery.Error(
            f"{call}: {name} has shape {list(packed.shape)}, "
            f"but must be [batch, length, {count}, heads, size]"
        )


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Rotates q and k in place, as `apply_rotary_emb` would, and returns `qkv`.

    Args:
        qkv: `[B, S, 3, H, D]` or `[B, S, num_heads_q + 2 * Hkv, D]`.
        cos_k: The cosines for k, if they are not `cos`.
        sin_k: The sines for k, if they are not `sin`.
        num_heads_q: How many heads are q's, if `qkv` has four axes.

    Raises:
        tilery.Error: As `apply_rotary_emb` does, or if `qkv` has neither shape.
    """
    call = "apply_rotary_emb_qkv_"
    if isinstance(qkv, Tensor) and qkv.ndim == 4:
        heads = qkv.shape[2]
        count: Any = num_heads_q
        if not _is_count(count) or count > heads or (heads - count) % 2:
            raise tilery.Error(
                f"{call}: num_heads_q is {num_heads_q}, but must leave as many of qkv's {heads} "
                "heads for k as for v"
            )
        q, k = _heads(slice(count)), _heads(slice(count, (count + heads) // 2))
    else:
        _require_stacked(call, "qkv", qkv, 3)
        q, k = _heads(0), _heads(1)
    for_k = (k, cos if cos_k is None else cos_k, sin if sin_k is None else sin_k)
    return Rotation(call, interleaved, seqlen_offsets).in_place(qkv, [(q, cos, sin), for_k])


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """Rotates k in place, as `apply_rotary_emb` would, and returns `kv`.

    Args:
        kv: `[B, S, 2, H, D]`.

    Raises:
        tilery.Error: As `apply_rotary_emb` does, or if `kv` has another shape.
    """
    call = "apply_rotary_emb_kv_"
    _require_stacked(call, "kv", kv, 2)
    return Rotation(call, interleaved, seqlen_offsets).in_place(kv, [(_heads(0), cos, sin)])


class RotaryEmbedding(torch.nn.Module):
    """Keeps the tables of cosines and sines, and rotates q and k in place.

    Models subclass it, and use or replace its private members, so those have flash-attn's names.

    Args:
        dim: How many of each head's first elements are rotated.
        base: Pair `i` turns by `base ** (-2 * i / dim)` for each position.
        interleaved: A pair is two neighbours, and not one element from each half.
        scale_base: Turns on xPos, in which q grows with position as k shrinks, or the reverse.
        device: Where the buffers are made.
        pos_idx_in_fp32: For models that were written for older releases. It must be true.

    Raises:
        tilery.Error: If `dim` is not a count, or `pos_idx_in_fp32` is false.
    """

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
        *,
        pos_idx_in_fp32: bool = True,  # Older releases have it, and models pass it.
    ) -> None:
        super().__init__()
        if not _is_count(dim):
            raise tilery.Error(f"RotaryEmbedding: dim is {dim!r}, but must be a count of elements")
        if not pos_idx_in_fp32:
            raise tilery.Error("RotaryEmbedding: only pos_idx_in_fp32=True is supported")
        self.dim = dim
        self.base, self.interleaved, self.scale_base = float(base), interleaved, scale_base
        self.pos_idx_in_fp32 = pos_idx_in_fp32
        scale = None if scale_base is None else self._compute_scale(device)
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        self.register_buffer("scale", scale, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _evens(self, device: Any) -> Tensor:
        return torch.arange(0, self.dim, 2, dtype=torch.float32, device=device)

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return torch.pow(self.base, self._evens(device) / self.dim).reciprocal()

    def _compute_scale(self, device: Any) -> Tensor:
        gamma = 0.4  # The xPos paper's.
        return (self._evens(device) + gamma * self.dim) / ((1 + gamma) * self.dim)

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        kept = self._cos_cached
        is_alike = kept is not None and kept.device == device and kept.dtype == dtype
        if is_alike and seqlen <= self._seq_len_cached:
            return
        self._seq_len_cached = seqlen
        # Tables that were made in inference mode could not be saved for a later backward pass.
        with torch.inference_mode(False):
            # Casting a model to 16 bits rounds its buffers, and positions would magnify that.
            rates, scale = self.inv_freq, self.scale
            if rates.dtype != torch.float32:
                rates = self._compute_inv_freq(device)
            positions = torch.arange(seqlen, dtype=torch.float32, device=device)[:, None]
            angles = positions * rates.to(positions.device)
            cos, sin = angles.cos(), angles.sin()
            if scale is not None and self.scale_base is not None:
                if scale.dtype != torch.float32:
                    scale = self._compute_scale(device)
                growth = scale.to(positions.device) ** ((positions - seqlen // 2) / self.scale_base)
                self._cos_k_cached = (cos / growth).to(dtype)
                self._sin_k_cached = (sin / growth).to(dtype)
                cos, sin = cos * growth, sin * growth
            self._cos_cached, self._sin_cached = cos.to(dtype), sin.to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Rotates q and k in place.

        Args:
            qkv: As in `apply_rotary_emb_qkv_`. With `kv` it is just q, `[B, S, H, D]`.
            kv: `[B, S, 2, Hkv, D]`.
            seqlen_offset: One integer or `[B]`, the position of each sequence's first token.
            max_seqlen: How many positions the tables need, if `seqlen_offset` is a tensor.
            num_heads_q: As in `apply_rotary_emb_qkv_`.

        Returns:
            `qkv` or, with `kv`, `(q, kv)`.

        Raises:
            tilery.Error: As `apply_rotary_emb` does. Also if the first call has a tensor for
                `seqlen_offset`, and no `max_seqlen`.
        """
        require_tensor("RotaryEmbedding", "qkv", qkv, "batch", "length", "...")
        if max_seqlen is None and not isinstance(seqlen_offset, Tensor):
            max_seqlen = qkv.shape[1] + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        elif self._cos_cached is None:
            raise tilery.Error("RotaryEmbedding: seqlen_offset is a tensor, so give max_seqlen too")
        for_q = (self._cos_cached, self._sin_cached)
        for_k = for_q if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            return apply_rotary_emb_qkv_(
                qkv, *for_q, *for_k, self.interleaved, seqlen_offset, num_heads_q
            )
        q = apply_rotary_emb(qkv, *for_q, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *for_k, self.interleaved, seqlen_offset)

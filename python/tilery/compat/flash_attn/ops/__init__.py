"""Of flash-attn's fused operators, the rotation."""

from tilery.compat.flash_attn.ops import triton

__all__ = ["triton"]

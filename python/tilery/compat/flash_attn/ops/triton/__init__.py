"""Named as in flash-attn. Nothing here needs Triton."""

from tilery.compat.flash_attn.ops.triton import rotary

__all__ = ["rotary"]

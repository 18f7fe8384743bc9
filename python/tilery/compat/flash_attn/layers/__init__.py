"""Of flash-attn's layers, the rotary embedding."""

from tilery.compat.flash_attn.layers import rotary

__all__ = ["rotary"]

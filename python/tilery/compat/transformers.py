"""Importing this lets Hugging Face models take `attn_implementation="tilery"`.

It also saves and loads models whose linear layers are quantised.
"""

import transformers

from tilery.compat._hf import attention, loading, masks
from tilery.compat._hf.checkpoint import load_quantized, save_quantized
from tilery.compat._hf.quantizer import TileryConfig

__all__ = ["TileryConfig", "load_quantized", "save_quantized"]

transformers.AttentionInterface.register(loading.NAME, attention.attend)
transformers.AttentionMaskInterface.register(loading.NAME, masks.make_mask)
loading.install()

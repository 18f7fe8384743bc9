"""Importing this lets Hugging Face models take `attn_implementation="tilery"`.

It also saves and loads models whose linear layers are quantised.
"""

from transformers import AttentionInterface, AttentionMaskInterface

from tilery._torch.checkpoint import load_quantized, save_quantized
from tilery._torch.quantizer import TileryConfig
from tilery.compat._hf import attention, loading, masks

__all__ = ["TileryConfig", "load_quantized", "save_quantized"]

AttentionInterface.register(loading.NAME, attention.attend)
AttentionMaskInterface.register(loading.NAME, masks.make_mask)
loading.install()

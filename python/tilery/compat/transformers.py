"""Lets Hugging Face models take `attn_implementation="tilery"`, or "tilery_invariant".

It also saves and loads quantised models, and opens GPTQ, AWQ and compressed-tensors checkpoints.
"""

from functools import partial

import transformers

from tilery.compat._hf import attention, imports, loading, masks
from tilery.compat._hf.checkpoint import load_quantized, save_quantized
from tilery.compat._hf.quantizer import TileryConfig

__all__ = ["TileryConfig", "load_quantized", "save_quantized"]

transformers.AttentionInterface.register(loading.NAME, attention.attend)
transformers.AttentionInterface.register(
    loading.INVARIANT_NAME, partial(attention.attend, invariant=True)
)
for _name in (loading.NAME, loading.INVARIANT_NAME):
    transformers.AttentionMaskInterface.register(_name, masks.make_mask)
loading.install()
imports.install()

"""Lets `from_pretrained` open GPTQ, AWQ and compressed-tensors checkpoints with tilery's layers.

transformers has one quantiser for each method, and those are taken. So the step at which it turns
a checkpoint's settings into a config is wrapped.
"""

from functools import wraps
from typing import Any

from transformers.quantizers.auto import AutoHfQuantizer

import tilery
from tilery.compat._hf.quantizer import METHOD, ImportConfig, TileryConfig
from tilery.compat._hf.schemes import SCHEMES


def install() -> None:
    merge: Any = AutoHfQuantizer.merge_quantization_configs

    @wraps(merge)
    def merge_or_import(stored: Any, given: Any, *args: Any, **options: Any) -> Any:
        method = stored.get("quant_method") if isinstance(stored, dict) else METHOD
        if method != METHOD and isinstance(given, TileryConfig):
            return ImportConfig(stored)
        if method not in SCHEMES or given is not None:
            return merge(stored, given, *args, **options)
        try:  # Its makers' package comes first, if it is installed and takes these settings.
            theirs = merge(dict(stored), given, *args, **options)
            quantizer = AutoHfQuantizer.from_config(theirs, pre_quantized=True)
            quantizer.validate_environment(device_map=None, weights_only=True)
        except Exception as reason:
            try:
                return ImportConfig(stored)
            except tilery.Error as error:
                raise error from reason  # Which tells what to install.
        return theirs

    AutoHfQuantizer.merge_quantization_configs = staticmethod(merge_or_import)  # type: ignore[assignment]

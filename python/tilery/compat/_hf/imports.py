"""Lets `from_pretrained` open GPTQ, AWQ and compressed-tensors checkpoints with tilery's layers.

transformers has one quantiser for each method, and those are taken. So the step at which it turns
a checkpoint's settings into a config is wrapped.
"""

from functools import wraps
from typing import Any

from transformers import modeling_utils
from transformers.quantizers.auto import AutoHfQuantizer

import tilery
from tilery.compat._hf.checkpoint import quantization_of
from tilery.compat._hf.quantizer import METHOD, ImportConfig, TileryConfig
from tilery.compat._hf.schemes import SCHEMES, scheme_of


def install() -> None:
    merge: Any = AutoHfQuantizer.merge_quantization_configs
    choose: Any = vars(modeling_utils)["get_hf_quantizer"]

    @wraps(choose)
    def refuse_or_choose(config: Any, given: Any, *args: Any, **options: Any) -> Any:
        """transformers takes a checkpoint of a method that it does not know for one of floats."""
        stored = quantization_of(config)
        method = stored.get("quant_method", METHOD)
        if isinstance(given, TileryConfig) and method != METHOD:
            scheme_of(stored)
        if method in SCHEMES:  # It may be in capitals, or under an older key.
            vars(config).pop("compression_config", None)
            config.quantization_config = stored
        return choose(config, given, *args, **options)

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

    vars(modeling_utils)["get_hf_quantizer"] = refuse_or_choose
    AutoHfQuantizer.merge_quantization_configs = staticmethod(merge_or_import)  # type: ignore[assignment]

"""Which of other quantisers' configs describe checkpoints that tilery runs as they are."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import tilery
from tilery.compat._hf import imported_arrays
from tilery.compat._hf.imported_arrays import GPTQ_WIDTHS, Matrix, Reader


class Scheme(NamedTuple):
    name: str
    # The last parts of the names of a layer's tensors. Every layer has the first two.
    endings: tuple[str, ...]
    read: Callable[[Reader, int, int], Matrix]


def _require(
    settings: dict[str, Any], key: str, allowed: Collection[Any], default: Any = None
) -> Any:
    value = default if settings.get(key) is None else settings[key]
    if (value := value.lower() if isinstance(value, str) else value) not in allowed:
        raise tilery.Error(f"{key} is {value!r}, but must be {' or '.join(map(repr, allowed))}")
    return value


def _forbid(settings: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if settings.get(key):
            raise tilery.Error(f"it has {key}, which tilery does not apply")


def _gptq(settings: dict[str, Any]) -> Scheme:
    _require(settings, "bits", GPTQ_WIDTHS)
    _require(settings, "pack_dtype", ["int32"], "int32")
    _forbid(settings, "is_marlin_format", "rotation", "adapter")
    key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
    is_v1 = _require(settings, key, ["gptq", "gptq_v2"], "gptq") == "gptq"
    read = partial(
        imported_arrays.from_gptq,
        sizes=[settings.get("group_size") or 0],
        is_v1=is_v1,
        act_order=bool(settings.get("desc_act")),
    )
    return Scheme("GPTQ", ("qweight", "qzeros", "scales", "g_idx"), read)


def _awq(settings: dict[str, Any]) -> Scheme:
    _require(settings, "bits", [4], settings.get("w_bit", 4))
    _require(settings, "zero_point", [True], True)
    _forbid(settings, "rotation", "adapter")
    for key in ("version", "format", "checkpoint_format"):
        _require(settings, key, ["gemm"], "gemm")
    if settings.get("backend") == "llm-awq":
        raise tilery.Error("backend is 'llm-awq', whose layout is not gemm")
    read = partial(imported_arrays.from_awq, sizes=[settings.get("group_size") or 0])
    return Scheme("AWQ", ("qweight", "qzeros", "scales"), read)


def _compressed_tensors(settings: dict[str, Any]) -> Scheme:
    _require(settings, "format", ["pack-quantized"])
    _require(settings, "quantization_status", ["compressed", "frozen"], "compressed")
    _forbid(settings, "kv_cache_scheme", "transform_config")
    if (sparsity := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise tilery.Error(
            f"the format of its sparsity_config is {sparsity!r}, but must be 'dense'"
        )
    groups = list((settings.get("config_groups") or {}).values())
    if not groups or not all(isinstance(g, dict) and g.get("weights") for g in groups):
        raise tilery.Error("each of its config_groups must describe weights")
    for group in groups:
        _require(group, "format", ["pack-quantized"], "pack-quantized")
        _forbid(group, "input_activations", "output_activations")
        _require(group["weights"], "num_bits", [4])
        _require(group["weights"], "type", ["int"], "int")
        _require(group["weights"], "strategy", ["group", "channel"])
    read = partial(
        imported_arrays.from_compressed_tensors,
        sizes=[group["weights"].get("group_size") or 0 for group in groups],
        needs_zeros=not any(group["weights"].get("symmetric", True) for group in groups),
        act_order=all(g["weights"].get("actorder") in ("group", "dynamic", True) for g in groups),
    )
    endings = ("weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx", "weight_shape")
    return Scheme("compressed-tensors", endings, read)


SCHEMES = {"gptq": _gptq, "awq": _awq, "compressed-tensors": _compressed_tensors}


def scheme_of(settings: dict[str, Any]) -> Scheme:
    """`settings` is a checkpoint's `quantization_config`."""
    method = settings.get("quant_method")
    if method not in SCHEMES:
        raise tilery.Error(
            f"the model is quantised by {method or 'a method with no name'}, but tilery opens only "
            f"its own checkpoints and those of {', '.join(SCHEMES)}"
        )
    try:
        return SCHEMES[method](settings)
    except tilery.Error as error:
        raise tilery.Error(f"tilery cannot run this {method} checkpoint: {error}") from None

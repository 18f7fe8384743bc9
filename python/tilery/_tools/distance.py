"""How far a quantised model's outputs are from those of the float model that it came from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parametrize

import tilery
from tilery._tools.samples import Sample, inputs_for
from tilery._torch.fused_experts import looks_fused
from tilery._torch.layers import is_linear
from tilery._torch.swap import matrix_names
from tilery.compat._hf.checkpoint import load_quantized, model_class, read_config

# Of a speech model's own transcript, on which both models are then scored.
_TRANSCRIPT_TOKENS = 128


class _Widen(torch.nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def _require_room(float16_bytes: int) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 2 * float16_bytes > memory:
        raise tilery.Error("the float model would take over half of this machine's memory")


def _load_floats(source: str, root: Path) -> Any:
    """It computes in float32, or its own rounding would be counted against the quantised model.

    Its matrices stay as they are stored, and each is widened only while it is used.
    """
    config = read_config(root / "config.json")
    model = model_class(config).from_pretrained(source, config=config, dtype="auto")
    model.requires_grad_(False)
    matrices = [
        (layer, name)
        for layer in model.modules()
        if is_linear(layer) or looks_fused(layer)
        for name in matrix_names(layer)
        if name in layer._parameters and getattr(layer, name).dtype != torch.float32
    ]
    # transformers takes a model's dtype from its first parameter.
    matrices = [pair for pair in matrices if getattr(*pair) is not next(model.parameters())]
    weights = [layer._parameters.pop(name) for layer, name in matrices]
    model.float()
    for (layer, name), weight in zip(matrices, weights, strict=True):
        layer.register_parameter(name, weight)
        parametrize.register_parametrization(layer, name, _Widen(), unsafe=True)
    return model


def _with_decoder_input(model: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    if not model.config.is_encoder_decoder or model.main_input_name == "pixel_values":
        return inputs
    if "input_ids" in inputs:
        tokens = inputs["input_ids"].roll(1, 1)
        if (start := getattr(model.config, "decoder_start_token_id", None)) is not None:
            tokens[:, 0] = start
    elif model.can_generate():
        options = {"max_new_tokens": _TRANSCRIPT_TOKENS, "do_sample": False, "num_beams": 1}
        tokens = model.generate(**inputs, **options, return_dict_in_generate=True)["sequences"]
    else:
        return inputs
    return inputs | {"decoder_input_ids": tokens}


def _outputs(
    floats: Any, quantised: Any, batches: list[dict[str, Tensor]]
) -> Iterator[tuple[Tensor, Tensor]]:
    for batch in batches:
        inputs = _with_decoder_input(floats, batch)
        yield floats(**inputs)[0], quantised(**inputs)[0]


def _divergence(outputs: Iterator[tuple[Tensor, Tensor]]) -> dict[str, Any]:
    total, same, tokens = 0.0, 0, 0
    for logits in outputs:
        exact, found = (each.flatten(0, -2).log_softmax(-1) for each in logits)
        terms = torch.where(exact.exp() > 0, exact.exp() * (exact - found), 0)
        total += float(terms.sum(-1).double().sum())
        same += int((exact.argmax(-1) == found.argmax(-1)).sum())
        tokens += len(exact)
    return {"kl": total / tokens, "same_top_token": same / tokens, "tokens": tokens}


def _relative_error(outputs: Iterator[tuple[Tensor, Tensor]]) -> dict[str, Any]:
    norms = torch.tensor([[(found - exact).norm(), exact.norm()] for exact, found in outputs])
    error, whole = norms.norm(dim=0)
    return {"relative_error": float(error / whole)}


@torch.no_grad()
def measure(
    source: str, root: Path, folder: Path, sample: Sample | None, float16_bytes: int
) -> dict[str, Any]:
    """Of the folder as it was written: KL for a language model, and otherwise a relative error."""
    _require_room(float16_bytes)
    config = read_config(root / "config.json")
    batches = inputs_for(model_class(config), config, folder, sample)
    floats = _load_floats(source, root)
    outputs = _outputs(floats, load_quantized(folder), batches)
    predicts_tokens = floats.get_output_embeddings() is not None
    return _divergence(outputs) if predicts_tokens else _relative_error(outputs)

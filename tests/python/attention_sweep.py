"""Compares tilery with eager attention on a tiny model, in each way that it can be run."""

import copy
import inspect
from dataclasses import dataclass, field
from unittest import mock

import torch

import tilery
import tilery.compat.transformers
from tilery.compat._hf import sentences
from tiny_models import quiet, tensors_of

PADDING = 4
# Of the largest value. Both sides are float32, and a wrong mask is off by a tenth or more.
TOLERANCE = 1e-3


@dataclass
class Verdict:
    outcome: str  # "matches", "refused", "has no attention", "inconclusive" or "wrong"
    reason: str = ""
    ways: list = field(default_factory=list)  # Those in which both ran, and tilery was called.


def with_attention(model, name):
    """A copy of the model, made as `from_config` makes one."""
    torch.manual_seed(0)
    twin = type(model)._from_config(copy.deepcopy(model.config), attn_implementation=name)
    twin.float().eval().load_state_dict(model.state_dict())
    return twin


def _padding_mask(tokens, side):
    mask = torch.ones(tokens.shape[:2], dtype=torch.long)
    mask[-1, slice(PADDING) if side == "left" else slice(-PADDING, None)] = 0
    return mask


def _masks(model, inputs, side):
    takes = inspect.signature(model.forward).parameters
    padded = {
        "attention_mask": inputs.get("input_ids"),
        "decoder_attention_mask": inputs.get("decoder_input_ids"),
    }
    masks = {name: _padding_mask(ids, side) for name, ids in padded.items() if ids is not None}
    sound = inputs.get("input_values", inputs.get("input_features"))
    if sound is not None and "input_ids" not in inputs and side == "right":
        masks["attention_mask"] = torch.ones(sound.shape[:2], dtype=torch.long)
        masks["attention_mask"][-1, sound.shape[1] // 2 :] = 0
    return {name: mask for name, mask in masks.items() if name in takes}


def _forward(inputs, masks=(), **options):
    def run(model):
        outputs = tensors_of(model(**inputs | dict(masks), **options))
        # BridgeTower returns its attention weights unasked. Only eager attention has any.
        outputs = {name: x for name, x in outputs.items() if not name.startswith("attentions.")}
        # What a model gives for padding is of no use, and depends on how it was hidden.
        for mask in dict(masks).values():
            outputs = {
                k: x[mask == 1] if x.shape[:2] == mask.shape else x for k, x in outputs.items()
            }
        return outputs

    return run


def _generate(inputs, cache, **more):
    prompt = {name: x for name, x in inputs.items() if not name.startswith("decoder_")}
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}
    options |= {"output_logits": True, "return_dict_in_generate": True} | more
    return lambda model: tensors_of(
        model.generate(**prompt, **options, cache_implementation=cache)["logits"]
    )


def _ways(model, inputs):
    ways = {"plain": _forward(inputs)}
    for side in ("left", "right"):
        if masks := _masks(model, inputs, side):
            ways[f"padded {side}"] = _forward(inputs, masks)
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        ways["logits_to_keep"] = _forward(inputs, logits_to_keep=3)
    if model.can_generate():
        for name, cache in (("dynamic", None), ("static", "static")):
            ways[f"{name} cache"] = _generate(inputs, cache)
            if masks := _masks(model, inputs, "left"):
                ways[f"{name} cache, padded"] = _generate(inputs | masks, cache)
                ways[f"{name} cache, in chunks"] = _generate(
                    inputs | masks, cache, prefill_chunk_size=6
                )
    return ways


def _run(way, model):
    torch.manual_seed(0)
    with torch.no_grad():
        return way(model)


def _difference(ours, eager):
    """Names the first output that differs."""
    for name, expected in eager.items():
        if name not in ours or ours[name].shape != expected.shape:
            return f"{name} is missing, or has another shape"
        known = expected.isfinite() & (expected.abs() < 1e30)
        if known.any():
            error = (ours[name] - expected)[known].abs().max() / expected[known].abs().max()
            if not error <= TOLERANCE and not torch.equal(ours[name], expected):
                return f"{name} is off by {error:.2g}"
    return None


def _blind(q, k, v, **options):
    return tilery.attention(q, k, v, **options | {"scale": 1e-9})


def compare(model, inputs):
    """`model` has eager attention. An error after loading, even a refusal, counts as wrong."""
    with quiet():
        try:
            ours = with_attention(model, "tilery")
        except tilery.Error as error:
            return Verdict("refused", str(error))
        verdict = Verdict("has no attention")
        for name, way in _ways(model, inputs).items():
            try:
                expected = _run(way, model)
            except Exception:
                continue  # transformers cannot run the model so.
            with mock.patch.object(sentences, "attention", wraps=tilery.attention) as calls:
                try:
                    fault = _difference(_run(way, ours), expected)
                except Exception as error:
                    fault = repr(error)
            if fault:
                return Verdict("wrong", f"{name}: {fault}")
            if calls.called:
                verdict.ways.append(name)
            if calls.called and verdict.outcome != "matches":
                # A match means something only if wrong attention would not have matched.
                with mock.patch.object(sentences, "attention", _blind):
                    is_sensitive = _difference(_run(way, ours), expected)
                verdict.outcome = "matches" if is_sensitive else "inconclusive"
        return verdict

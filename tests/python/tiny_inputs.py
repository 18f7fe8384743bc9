"""Makes up inputs for a tiny model, from the names that its `forward` takes."""

import contextlib
import inspect

import torch

from tiny_configs import FIRST_WORD, VOCABULARY

BATCH, TOKENS = 2, 13


def _setting(config, *names):
    """The first of these settings that the config, or a config inside it, has."""
    for name in names:
        with contextlib.suppress(Exception):  # Some raise errors of their own.
            if value := getattr(config, name):
                return value
    inner = [getattr(config, key, None) for key in config.sub_configs]
    found = (_setting(part, *names) for part in inner if hasattr(part, "sub_configs"))
    return next(filter(None, found), None)


def _images(config, takes):
    config = getattr(config, "vision_config", None) or config
    side, patch = _setting(config, "image_size") or 64, _setting(config, "patch_size")
    sides = [side] * 2 if isinstance(side, int) else list(side)[-2:]
    image = (_setting(config, "num_channels") or 3, *sides)
    for grid in sorted({"image_grid_thw", "grid_thw"} & takes) if isinstance(patch, int) else []:
        name = "pixel_values" if "pixel_values" in takes else "hidden_states"
        for frames in (2, 1):
            patches = torch.randn(BATCH * 16, 3 * frames * patch**2)
            yield {name: patches, grid: torch.tensor([[1, 4, 4]] * BATCH)}
    for name in sorted({"pixel_values", "pixel_values_videos"} & takes)[:1]:
        for frames in ((), (_setting(config, "num_frames", "frames_per_clip") or 1,)):
            yield {name: torch.randn(BATCH, *frames, *image)}


def _sounds(config, takes):
    names = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
    bins = _setting(config, *names, "feature_size", "input_feat_size") or 128
    steps = 2 * (_setting(config, "max_source_positions") or 32)
    spectra = [(bins, steps), (steps, bins)]
    if "input_values" in takes:
        shapes = [(4000,), (1, 4000), (_setting(config, "max_length") or steps, bins)]
        yield from ({"input_values": torch.randn(BATCH, *shape)} for shape in shapes)
    if "input_features" in takes:
        masks = {"input_features_mask", "feature_attention_mask"} & takes
        heard = dict.fromkeys(masks, torch.ones(BATCH, steps, dtype=torch.bool))
        yield from ({"input_features": torch.randn(BATCH, *shape)} | heard for shape in spectra)


def _series(config, takes):
    if "past_values" in takes:
        steps = _setting(config, "context_length") or 32
        for shape in ((steps, _setting(config, "num_input_channels") or 1), (steps,)):
            yield {"past_values": torch.randn(BATCH, *shape)}


def _with_placeholders(model, words, medium):
    """Words with one placeholder for each vector that the model makes of an image or a sound."""
    sort = "audio" if {"input_features", "input_values"} & set(medium) else "image"
    token = getattr(model.config, f"{sort}_token_id", None)
    holder = model if hasattr(model, f"get_{sort}_features") else model.base_model
    features = getattr(holder, f"get_{sort}_features")(**medium)
    features = getattr(features, "pooler_output", features)
    features = features if isinstance(features, torch.Tensor) else torch.cat(list(features))
    placeholders = torch.full((BATCH, features[..., 0].numel() // BATCH), token)
    words = torch.cat([words[:, :6], placeholders, words[:, 6:]], dim=1)
    inputs = {"input_ids": words}
    for name in {"mm_token_type_ids"} & set(inspect.signature(model.forward).parameters):
        inputs[name] = (words == token).long()
    return inputs


def candidate_inputs(model):
    """Inputs that the model may run on, the fullest first."""
    config, takes = model.config, set(inspect.signature(model.forward).parameters)
    vocabulary = min(_setting(config, "vocab_size") or VOCABULARY, VOCABULARY)
    words = torch.randint(min(FIRST_WORD, vocabulary // 2), vocabulary, (BATCH, TOKENS))
    if not model.can_generate() and isinstance(end := _setting(config, "eos_token_id"), int):
        words[:, -1] = min(end, vocabulary - 1)  # Where CLIP and its like read a text's meaning.
    texts = {
        "input_ids": words,
        "qformer_input_ids": words[:, :5],
        "decoder_input_ids": words[:, :7].flip(1),
    }
    text = {name: value for name, value in texts.items() if name in takes}
    if "bbox" in takes:
        text["bbox"] = torch.randint(50, (BATCH, TOKENS, 4)).cumsum(-1)

    for medium in [*_images(config, takes), *_sounds(config, takes), *_series(config, takes)]:
        placed = {}
        with contextlib.suppress(Exception), torch.no_grad():
            placed = _with_placeholders(model, words, medium) if "input_ids" in takes else {}
        yield text | medium | placed
        if "input_ids" in takes:
            yield medium | {name: text[name] for name in {"decoder_input_ids"} & takes}
    if text:
        yield text

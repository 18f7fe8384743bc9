"""A tiny, seeded, random model of each architecture in the installed transformers.

    for kind in architectures():
        model, inputs = build(kind)  # Or Unbuildable, with the reason.
        outputs = tensors_of(model(**inputs))

Nothing is downloaded: each config is the architecture's default one, shrunk.
"""

import contextlib
import inspect
import re
import warnings

import torch
import transformers
from transformers.models.auto import modeling_auto

from tiny_configs import FIRST_WORD, VOCABULARY, tiny_config

BATCH, TOKENS = 2, 13
MAX_ELEMENTS = 40_000_000

# The first of these heads that an architecture has is built. Those that generate come early.
HEADS = [
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT",
    "MODEL_FOR_MASKED_LM",
    "MODEL_FOR_CAUSAL_LM",
    "MODEL",
]


class Unbuildable(Exception):
    """transformers itself cannot build or run this architecture from our small config."""


def _class_names():
    """Each architecture's model classes, the preferred one first."""
    tables = [f"{head}_MAPPING_NAMES" for head in HEADS]
    tables += [name for name in dir(modeling_auto) if re.fullmatch("MODEL_.*_MAPPING_NAMES", name)]
    classes = {}
    for table in tables:
        for kind, names in getattr(modeling_auto, table).items():
            classes.setdefault(kind, []).append(names if isinstance(names, str) else names[0])
    return classes


_CLASS_NAMES = _class_names()


def architectures():
    """Every `model_type` that one of the Auto classes can load."""
    return sorted(_CLASS_NAMES)


def model_class(kind):
    return getattr(transformers, _CLASS_NAMES[kind][0])


def tensors_of(output):
    """The float tensors of a model's output, by name. Caches are left out."""
    if isinstance(output, torch.Tensor):
        return {"": output} if output.is_floating_point() else {}
    if isinstance(output, list | tuple):
        output = dict(enumerate(output))
    if not isinstance(output, dict):
        return {}
    return {
        f"{key}.{name}".rstrip("."): tensor
        for key, part in output.items()
        for name, tensor in tensors_of(part).items()
    }


@contextlib.contextmanager
def quiet():
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@torch.no_grad()
def _randomise(model):
    """Makes attention peaked, and opens the gates that start shut, so that a wrong mask shows."""
    for weight in model.parameters():
        if not weight.is_floating_point() or not weight.numel():
            continue
        if weight.squeeze().ndim > 1:
            fan_in = weight[0].numel() if weight.ndim > 3 else max(weight.shape[1:])
            weight.normal_(std=min(0.2, 1.6 / fan_in**0.5))
        else:
            weight.nan_to_num_(0, 0, 0).add_(torch.randn_like(weight), alpha=0.2)


def _sizes(config, *names):
    """The first of these settings that the config, or a config inside it, has."""
    for name in names:
        if getattr(config, name, None):
            return getattr(config, name)
    inner = (getattr(config, key, None) for key in config.sub_configs)
    return next(filter(None, (_sizes(part, *names) for part in inner if part is not None)), None)


def _candidate_inputs(model):
    """Inputs that the model may run on, the fullest first."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    words = torch.randint(FIRST_WORD, VOCABULARY, (BATCH, TOKENS))
    text = {"input_ids": words} if "input_ids" in takes else {}
    reply = {"decoder_input_ids": words[:, :7].flip(1)} if "decoder_input_ids" in takes else {}

    media = []
    side = _sizes(config, "image_size") or 64
    image = (_sizes(config, "num_channels") or 3, *([side] * 2 if isinstance(side, int) else side))
    frames = _sizes(config, "num_frames", "frames_per_clip") or 2
    for name in {"pixel_values", "pixel_values_videos"} & set(takes):
        media += [{name: (BATCH, *image)}, {name: (BATCH, frames, *image)}]
    bins = _sizes(config, "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
    for name in {"input_features", "input_values"} & set(takes):
        steps = 2 * (_sizes(config, "max_source_positions") or 32)
        shapes = [(bins, steps), (steps, bins)] if bins else []
        media += [{name: (BATCH, *shape)} for shape in [*shapes, (4000,), (1, 4000)]]
    for shapes in sorted(media, key=list):
        tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
        yield text | tensors | reply
        if text:
            yield tensors | reply
    if text:
        yield text | reply


def _build(kind, cls, options):
    cls = cls or model_class(kind)
    with torch.device("meta"):
        outline = cls._from_config(tiny_config(kind, **options), attn_implementation="eager")
    size = sum(tensor.numel() for tensor in [*outline.parameters(), *outline.buffers()])
    if size > MAX_ELEMENTS:
        raise MemoryError(f"it still has {size} weights")
    torch.manual_seed(0)
    model = cls._from_config(tiny_config(kind, **options), attn_implementation="eager")
    _randomise(model.float().eval())

    failure = ValueError("its inputs are of no kind that is known here")
    for inputs in _candidate_inputs(model):
        try:
            with torch.no_grad():
                outputs = tensors_of(model(**inputs))
        except Exception as error:
            failure = error
            continue
        if outputs and not any(tensor.isnan().any() for tensor in outputs.values()):
            return model, inputs
        failure = ValueError("it gives no numbers")
    raise failure


def build(kind, cls=None, **options):
    """Returns a float32 model with eager attention, in eval mode, and inputs that it runs on.

    `cls` picks another head than the usual one. `options` override settings of the config.
    """
    try:
        with quiet():
            return _build(kind, cls, options)
    except Exception as error:
        raise Unbuildable(f"{kind}: {type(error).__name__}: {error}") from error

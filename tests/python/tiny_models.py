"""A tiny, seeded, random model of each architecture in the installed transformers.

    for kind in architectures():
        model, inputs = build(kind)  # Or Unbuildable, with the reason.
        outputs = tensors_of(model(**inputs))

Nothing is downloaded: each config is the architecture's default one, shrunk.
"""

import contextlib
import os
import random
import re
import warnings

import torch
import transformers
from transformers.models.auto import modeling_auto

from tiny_configs import tiny_config
from tiny_inputs import candidate_inputs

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


def swept(past_failures, sample):
    """Those that failed once, and a seeded sample of this size. With FULL=1, every architecture."""
    kinds = architectures()
    if os.environ.get("FULL") == "1":
        return kinds
    chosen = {*past_failures, *random.Random(0).sample(kinds, sample)}
    return [kind for kind in kinds if kind in chosen]


def model_class(kind):
    return getattr(transformers, _CLASS_NAMES[kind][0])


def decoder_class(kind):
    """The class that generates from text alone, if there is one, and it is not the usual one."""
    name = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(kind)
    return None if name in (None, _CLASS_NAMES[kind][0]) else getattr(transformers, name)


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


def _build(kind, cls, options):
    with torch.device("meta"):
        outline = cls._from_config(tiny_config(kind, **options), attn_implementation="eager")
    size = sum(tensor.numel() for tensor in [*outline.parameters(), *outline.buffers()])
    if size > MAX_ELEMENTS:
        raise MemoryError(f"it still has {size} weights")
    torch.manual_seed(0)
    model = cls._from_config(tiny_config(kind, **options), attn_implementation="eager")
    _randomise(model.float().eval())

    failures = []
    for inputs in candidate_inputs(model):
        try:
            with torch.no_grad():
                outputs = tensors_of(model(**inputs))
            if not outputs or any(tensor.isnan().any() for tensor in outputs.values()):
                raise ValueError("it gives no numbers")
        except Exception as error:
            failures.append(error)
        else:
            return model, inputs
    raise failures[0] if failures else ValueError("its inputs are of no sort that is known here")


def build(kind, cls=None, **options):
    """Returns a float32 model with eager attention, in eval mode, and inputs that it runs on.

    `cls` picks another head than the usual one. `options` override settings of the config.
    """
    failures = []
    for style in ({}, {"narrow": False}, {"shallow": False}):
        try:
            with quiet():
                return _build(kind, cls or model_class(kind), style | options)
        except Exception as error:
            failures.append(error)
    raise Unbuildable(f"{kind}: {type(failures[0]).__name__}: {failures[0]}") from failures[0]

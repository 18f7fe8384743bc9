"""The text, sound or picture on which `tilery quantize` compares two models."""

import io
import wave
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers
from torch import Tensor

import tilery
from tilery._files.access import read_text
from tilery.compat._hf.stored_layers import blaming

# By the name of a model's main input.
_KINDS = {"input_ids": "text", "pixel_values": "picture"}
_KINDS |= {"input_features": "sound", "input_values": "sound"}

_FILES = {"text": "a UTF-8 text file", "sound": "a 16-bit WAV file", "picture": "a picture"}

# A text is cut into windows, since a window's logits take this times the vocabulary in floats.
_WINDOW_TOKENS = 512

# What Whisper hears at once. Other speech models would need memory for the square of more.
_SOUND_SECONDS = 30

_TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model", "*.spm", "tekken.json")


class Sample(NamedTuple):
    content: Any  # A string, a PIL image, or a sound's float values.
    rate: int = 0  # A sound's values in a second.


def _kind_of(model_class: Any) -> str:
    name = model_class.main_input_name
    if not isinstance(name, str) or name not in _KINDS:
        raise tilery.Error(f"the model takes {name}, and not a text, a sound or a picture")
    return _KINDS[name]


def _read_sound(path: Path) -> Sample:
    with wave.open(io.BytesIO(path.read_bytes())) as file:
        if file.getsampwidth() != 2:
            raise tilery.Error(f"it has {8 * file.getsampwidth()} bits")
        rate, channels = file.getframerate(), file.getnchannels()
        values = np.frombuffer(file.readframes(_SOUND_SECONDS * rate), np.int16)
    return Sample(values.reshape(-1, channels).mean(1) / 2**15, rate)


def read_sample(model_class: Any, path: Path) -> Sample:
    """The user's own, which must be of the kind that the model takes."""
    with blaming("--sample"):
        kind = _kind_of(model_class)
    with blaming(f"--sample must be {_FILES[kind]} for this model"), blaming(path):
        if kind == "picture":
            from PIL import Image

            with Image.open(path) as image:
                return Sample(image.convert("RGB"))
        sample = Sample(read_text(path).strip()) if kind == "text" else _read_sound(path)
        if len(sample.content) == 0:
            raise tilery.Error("it is empty")
        return sample


def _windows(config: Any, folder: Path, text: str) -> list[Any]:
    # Without its files, transformers may make a tokenizer that knows no word.
    if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise tilery.Error("the model has no tokenizer")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    size = min(n for n in (_WINDOW_TOKENS, tokenizer.model_max_length, positions) if n > 0)
    options = {"truncation": True, "max_length": size, "padding": False}
    rows = tokenizer([text], **options, return_overflowing_tokens=tokenizer.is_fast)["input_ids"]
    if not any(rows):
        raise tilery.Error("the model's tokenizer finds no token in the text")
    return [transformers.BatchEncoding({"input_ids": [row]}, tensor_type="pt") for row in rows]


def _resampled(sound: Sample, rate: int) -> Any:
    count = max(1, round(len(sound.content) * rate / sound.rate))
    values = np.fft.irfft(np.fft.rfft(sound.content), count) * count / len(sound.content)
    return values.astype(np.float32)


def inputs_for(
    model_class: Any, config: Any, folder: Path, sample: Sample | None
) -> list[dict[str, Tensor]]:
    """The arguments of each call of the model. Only a text is built in."""
    kind = _kind_of(model_class)
    if kind == "text":
        built_in = resources.files("tilery._tools").joinpath("sample.txt")
        text = sample.content if sample else built_in.read_text("utf-8").strip()
        return [dict(window) for window in _windows(config, folder, text)]
    if sample is None:
        raise tilery.Error(f"the model takes a {kind}; give --sample {_FILES[kind]}")
    auto: Any = transformers.AutoFeatureExtractor
    if kind == "picture":
        auto = transformers.AutoImageProcessor
    processor = auto.from_pretrained(folder, trust_remote_code=False)
    if kind == "picture":
        return [dict(processor(sample.content, return_tensors="pt"))]
    rate = processor.sampling_rate
    return [dict(processor(_resampled(sample, rate), sampling_rate=rate, return_tensors="pt"))]

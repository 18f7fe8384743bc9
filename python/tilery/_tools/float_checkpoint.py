"""The float checkpoint that `tilery quantize` starts from: its model, and its other files."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers.utils.hub import cached_file

import tilery
from tilery.compat._hf.checkpoint import (
    FIRST_WEIGHTS,
    model_class,
    quantization_of,
    read_config,
    require_whole,
)
from tilery.compat._hf.quantizer import TileryConfig

# The model's weights, in any framework's form, and the state of its training.
_WEIGHT_FILES = [
    *(
        f"*{stem}*.{suffix}*"
        for stem in ("model", "consolidated", "optimizer")
        for suffix in ("safetensors", "bin", "pt", "ckpt", "h5", "msgpack", "ot")
    ),
    *(f"*.{suffix}*" for suffix in ("gguf", "onnx", "tflite", "mlmodel", "mlpackage", "nemo")),
]

# How quantisers name the tensors without which a weight's numbers mean nothing.
_BESIDE_A_WEIGHT = re.compile(r"(^|[._])(scales?|zeros?|zero_point|absmax|qweight|qzeros)(_inv)?$")


# Subfolders that hold the same model again: an export, or a step of its training.
_OTHER_FORMS = ["onnx*", "openvino*", "coreml*", "tflite*", "gguf*", "original", "metal"]
_OTHER_FORMS += ["checkpoint-*", "global_step*"]


def locate(source: str) -> Path:
    """The folder of a checkpoint. From the hub, all but the model's weights are fetched now."""
    if Path(source).exists():
        if not Path(source, "config.json").is_file():
            raise tilery.Error("must be a folder with a config.json")
        return Path(source)
    root = Path(str(cached_file(source, "config.json"))).parent
    with suppress(LocalEntryNotFoundError):  # Offline, the checkpoint is what the cache holds.
        huggingface_hub.snapshot_download(source, ignore_patterns=_WEIGHT_FILES)
        others = [f"{folder}/*" for folder in _OTHER_FORMS]
        huggingface_hub.snapshot_download(source, allow_patterns="*/*", ignore_patterns=others)
    return root


def quantize_checkpoint(source: str, root: Path, settings: TileryConfig) -> tuple[Any, list[str]]:
    """Returns the model, and the names of the checkpoint's tensors that are no part of it."""
    config = read_config(root / "config.json")
    method = quantization_of(config).get("quant_method")
    if method := "tilery" if (root / FIRST_WEIGHTS).exists() else method:
        raise tilery.Error(f"is quantised already, by {method}; start from the float model")
    if (root / "adapter_config.json").exists():
        raise tilery.Error("holds an adapter; merge it into the model first")
    model, report = model_class(config).from_pretrained(
        source, config=config, dtype="auto", quantization_config=settings, output_loading_info=True
    )
    require_whole(report)
    unused = sorted(report["unexpected_keys"])
    for name in filter(_BESIDE_A_WEIGHT.search, unused):
        raise tilery.Error(f"{name} is a quantiser's tensor; start from the float model")
    return model, unused


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files_in(path)


def copy_other_files(root: Path, draft: Path) -> list[str]:
    """Copies all but the old weights: tokenizers, processors, further layers and licences.

    Returns the subfolders that it left out.
    """
    left = set()
    for path in [path.relative_to(root) for path in _files_in(root)]:
        patterns = _OTHER_FORMS if len(path.parts) > 1 else _WEIGHT_FILES
        if any(fnmatch(path.parts[0], pattern) for pattern in patterns):
            left.add(path.parts[0])
        elif not (draft / path).exists():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / path, draft / path)
    return sorted(name for name in left if (root / name).is_dir())

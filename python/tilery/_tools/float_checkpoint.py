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
from tilery._files.access import parse_json, read_text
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


def _module_folders(root: Path) -> list[str]:
    """Where sentence-transformers keeps the layers that follow the model, with their weights."""
    if not (path := root / "modules.json").is_file():
        return []
    return [module["path"] for module in parse_json(read_text(path), path) if module["path"]]


def locate(source: str) -> Path:
    """The folder of a checkpoint. From the hub, all but the model's weights are fetched now."""
    if Path(source).exists():
        if not Path(source, "config.json").is_file():
            raise tilery.Error("must be a folder with a config.json")
        return Path(source)
    root = Path(str(cached_file(source, "config.json"))).parent
    with suppress(LocalEntryNotFoundError):  # Offline, the checkpoint is what the cache holds.
        huggingface_hub.snapshot_download(source, ignore_patterns=_WEIGHT_FILES)
        if folders := _module_folders(root):
            huggingface_hub.snapshot_download(source, allow_patterns=[f"{f}/*" for f in folders])
    return root


def quantize_checkpoint(source: str, root: Path, settings: TileryConfig) -> tuple[Any, list[str]]:
    """Returns the model, and the names of the checkpoint's tensors that are no part of it."""
    config = read_config(root / "config.json")
    if method := "tilery" if (root / FIRST_WEIGHTS).exists() else quantization_of(config):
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


def copy_other_files(root: Path, draft: Path) -> None:
    """Tokenizers, processors, templates, pooling layers and licences: all but the old weights."""
    files = [path.relative_to(root) for path in _files_in(root)]
    weights = {path for path in files if any(fnmatch(path.name, p) for p in _WEIGHT_FILES)}
    modules = {Path(folder).parts[0] for folder in _module_folders(root)}
    # A subfolder with weights is another form of the model, such as an export or a training step.
    left = {path.parts[0] for path in weights} - modules
    for path in files:
        if path.parts[0] not in left and not (draft / path).exists():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / path, draft / path)

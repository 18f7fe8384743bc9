"""Targets from the vendor's platform files, and from JSON."""

import os
import re
from pathlib import Path
from typing import Any

from tilery import _core
from tilery._core import Error
from tilery._files.access import parse_json, read_text

_MAX_BYTES = 16 << 20
_MEMORY_KEYS = {
    "ub_bytes": "ub_size",
    "l1_bytes": "l1_size",
    "l0a_bytes": "l0_a_size",
    "l0b_bytes": "l0_b_size",
    "l0c_bytes": "l0_c_size",
}


def _parse_ini(text: str) -> dict[tuple[str, str], str]:
    """By section and key. Unlike in configparser, the first of two wins, and stray lines pass."""
    values: dict[tuple[str, str], str] = {}
    section = ""
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if key.startswith("[") and key.endswith("]"):
            section = key[1:-1].strip()
        elif value and not line.startswith("#"):
            values.setdefault((section, key), value)
    return values


def _read_platform(path: Path) -> dict[str, Any]:
    values = _parse_ini(read_text(path, _MAX_BYTES))

    def number(section: str, key: str, default: str | None = None) -> int:
        text = values.get((section, key), default)
        if text is None or not re.fullmatch("[0-9]{1,18}", text):
            found = "missing" if text is None else repr(text[:40])
            raise Error(f"{path}: [{section}] {key} is {found}, but must be a decimal number")
        return int(text)

    split = values.get(("SoCInfo", "core_type_list")) == "CubeCore,VectorCore"
    return _core.platform_target(
        {
            "name": values.get(("version", "SoC_version"), path.stem),
            "family": values.get(("version", "Short_SoC_version"), ""),
            "cube_cores": number("SoCInfo", "cube_core_cnt" if split else "ai_core_cnt"),
            "vector_cores": number("SoCInfo", "vector_core_cnt" if split else "ai_core_cnt"),
            "shared_cache_bytes": number("SoCInfo", "l2_size", "0"),
            **{name: number("AICoreSpec", key) for name, key in _MEMORY_KEYS.items()},
        }
    )


def resolve_target(target: Any) -> Any:
    """A file's numbers, if `target` names an .ini or .json file. Anything else is left to C++."""
    if not isinstance(target, str | os.PathLike):
        return target
    name = os.fsdecode(target)
    if name.lower().endswith(".ini"):
        return _read_platform(Path(name))
    if not name.lower().endswith(".json"):
        return name
    numbers = parse_json(read_text(Path(name), _MAX_BYTES), name)
    try:
        return _core.complete_target({"target": numbers})
    except Error as error:
        raise Error(f"{name}: {error}") from None

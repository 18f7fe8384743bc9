"""Includes point one way: see docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ["base", "target", "simd", "plan", "gpu", "ascend", "ops", "bindings"]


def includes_under(folder):
    for path in sorted((ROOT / folder).rglob("*")):
        if path.suffix in (".h", ".hpp", ".cpp", ".cu", ".cuh"):
            for name in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE):
                yield path.relative_to(ROOT / folder), Path(name)


def is_private(name):
    return name.parts[0] in LAYERS and (ROOT / "src" / name).exists()


def test_a_layer_includes_only_itself_and_those_below():
    pairs = [(path, name) for path, name in includes_under("src") if is_private(name)]
    assert {path.parts[0] for path, _ in pairs} == set(LAYERS)
    rank = LAYERS.index
    assert [(path, name) for path, name in pairs if rank(name.parts[0]) > rank(path.parts[0])] == []


def test_no_operator_includes_another():
    pairs = [
        (p, n) for p, n in includes_under("src/ops") if n.parts[0] == "ops" and len(n.parts) > 2
    ]
    assert pairs
    assert [(path, name) for path, name in pairs if name.parts[1] != path.parts[0]] == []


def test_what_is_built_on_the_interface_includes_nothing_private():
    pairs = [
        pair
        for folder in ("include", "examples", "cann", "src/ggml")
        for pair in includes_under(folder)
    ]
    assert pairs
    assert [(path, name) for path, name in pairs if is_private(name)] == []

"""A GGUF model in the user's own llama.cpp, with the plug-in and without."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tilery
from tilery._tools.llama_launch import with_plugin, without_plugin

PROMPT_TOKENS, DECODE_TOKENS = 512, 32
TURNS = 2


class Speeds(NamedTuple):
    """In tokens a second."""

    prompt: float
    decode: float


class Comparison(NamedTuple):
    host: str
    threads: int
    stock: Speeds
    tilery: Speeds
    note: str  # The plug-in's line.


def _commands(model: Path, threads: int | None) -> tuple[str, list[list[str]]]:
    """Each prints llama-bench's JSON."""
    if program := shutil.which("llama-bench"):
        # One run would also time a second prompt after the first.
        tests = [f"-p {PROMPT_TOKENS} -n 0", f"-p 0 -n {DECODE_TOKENS} -d {PROMPT_TOKENS}"]
        options = f"-o json -fa 1 -ngl 0 -r 1 {f'-t {threads}' if threads else ''}"
        return "llama-bench", [
            [program, "-m", str(model), *f"{t} {options}".split()] for t in tests
        ]
    if importlib.util.find_spec("llama_cpp"):
        script = ["-m", f"{__package__}.llama_in_python", str(model), str(threads or 0)]
        return "llama-cpp-python", [[sys.executable, *script]]
    raise tilery.Error("bench: needs llama-bench on the PATH, or `pip install llama-cpp-python`")


def _run(host: str, commands: list[list[str]], env: dict[str, str]) -> tuple[Speeds, int, str]:
    """Also returns the number of threads, and the plug-in's line."""
    rows = []
    for command in commands:
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        lines = done.stderr.splitlines()
        if done.returncode != 0:
            raise tilery.Error(f"bench: {host} failed: {lines[-1] if lines else done.returncode}")
        rows += json.loads(done.stdout)
    speed = {(row["n_prompt"], row["n_depth"]): row["avg_ts"] for row in rows}
    notes = [line.removeprefix("tilery: ") for line in lines if line.startswith("tilery: ")]
    note = notes[-1] if notes else f"took no weights, since {host} has no shared library of ggml"
    return Speeds(speed[PROMPT_TOKENS, 0], speed[0, PROMPT_TOKENS]), rows[0]["n_threads"], note


def compare(model: Path, threads: int | None, turns: int) -> Comparison:
    """The two take turns, and each one's best counts. Without `threads`, llama.cpp chooses."""
    try:
        with model.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise tilery.Error(f"{model}: is not a GGUF file")
    except OSError as error:
        raise tilery.Error(f"{model}: {error.strerror}") from None
    host, commands = _commands(model.absolute(), threads)
    stock, ours = [], []
    for _ in range(turns):
        stock.append(_run(host, commands, without_plugin())[0])
        speeds, used, note = _run(host, commands, with_plugin())
        ours.append(speeds)
    best = (Speeds(*map(max, zip(*each, strict=True))) for each in (stock, ours))
    return Comparison(host, used, next(best), next(best), note)

"""Runs llama.cpp's programs, with the plug-in and without."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TILERY = [sys.executable, "-m", "tilery", "llama"]
TEXT = Path(__file__).parents[2] / "docs" / "plans.md"

needs_llama = pytest.mark.skipif(
    not (shutil.which("llama-perplexity") or os.environ.get("TILERY_NEEDS_GGML")),
    reason="llama.cpp is not on the PATH",
)


def run(*words, plugin=False, **options):
    command = [*(TILERY if plugin else []), *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=600, **options
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def notices(stderr):
    return [line.partition("tilery: ")[2] for line in stderr.splitlines() if "tilery: " in line]


def quantized(source, kind, *options):
    target = source.with_suffix(f".{kind}.gguf")
    if not target.exists():
        run("llama-quantize", "--allow-requantize", *options, source, target, kind, 2)
    return target


def log_probabilities(model, *options, plugin=False, context=128, chunks=2):
    """Of each token in the second half of each chunk. Also returns the plug-in's lines."""
    saved = model.with_suffix(".logits")
    # From 32 rows on, a build with BLAS multiplies in float32, and not with ggml's own kernels.
    usual = ["-c", context, "--chunks", chunks, "-t", 2, "-ub", 31, "-fit", "off"]
    command = ["-m", model, "-f", TEXT, *usual, "--kl-divergence-base", saved, *options]
    done = run("llama-perplexity", *command, plugin=plugin)
    vocabulary = int(np.fromfile(saved, np.int32, 1, offset=12)[0])
    rows = np.fromfile(saved, np.uint16, offset=20 + 4 * context * chunks)
    rows = rows.reshape(-1, vocabulary + vocabulary % 2 + 4)
    step, lowest = rows[:, :4].copy().view(np.float32).T[:, :, None].astype(np.float64)
    found = lowest + step * rows[:, 4 : 4 + vocabulary]
    return found - np.log(np.exp(found).sum(1, keepdims=True)), notices(done.stderr)


def divergences(model, *options, **sizes):
    """Stock's KL at each token from the same weights in float32, ours, and the plug-in's lines."""
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-ub", 512]
    truth, _ = log_probabilities(quantized(model, "F32"), *options, *exact, **sizes)
    stock, _ = log_probabilities(model, *options, **sizes)
    ours, lines = log_probabilities(model, *options, plugin=True, **sizes)
    return *((np.exp(truth) * (truth - found)).sum(1) for found in (stock, ours)), lines

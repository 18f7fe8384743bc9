"""llama.cpp's unmodified programs, with the plug-in."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

import gguf_models
from llama_support import (
    TEXT,
    TILERY,
    divergences,
    log_probabilities,
    needs_llama,
    notices,
    quantized,
    run,
)
from tilery._tools.llama_launch import without_plugin

pytestmark = needs_llama

TOOK_ALL = r"took (100|99)% of the \d+ MB of matrices on the CPU.*"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")

    def make(kind, quantization="Q4_K_M", *options):
        if not (path := folder / f"{kind}.gguf").exists():
            gguf_models.write_tiny(path, kind)
        return quantized(path, quantization, *options)

    return make


def assert_as_near_as_stock(model, *options, line=TOOK_ALL, **sizes):
    """By the median, since one token that goes to another expert would decide a mean."""
    stock, ours, lines = divergences(model, *options, **sizes)
    assert 0 < np.median(ours) <= 1.1 * np.median(stock)
    assert np.quantile(ours, 0.9) <= 1.1 * np.quantile(stock, 0.9)
    assert len(lines) == 1
    assert re.fullmatch(line, lines[0])


@pytest.mark.parametrize("kind", ["dense", "experts", "window", "sinks", "alibi"])
def test_each_kind_of_model_is_as_near_to_float32_as_in_stock(tiny, kind):
    assert_as_near_as_stock(tiny(kind))


@pytest.mark.parametrize(
    "options",
    [
        ["-ub", 1],
        ["-kvu", "-t", 3],
        ["-ctk", "bf16", "-ctv", "bf16", "-t", 1],
        ["-ctk", "q8_0", "-ctv", "q8_0"],
        ["-fa", "off"],
        ["--no-mmap"],
    ],
    ids=str,
)
def test_so_is_each_way_to_run_one(tiny, options):
    assert_as_near_as_stock(tiny("window"), *options)


def test_so_is_a_model_with_an_adapter(tiny, tmp_path):
    gguf_models.write_lora(adapter := tmp_path / "lora.gguf")
    assert_as_near_as_stock(tiny("dense"), "--lora", adapter)


def test_a_large_batch_of_experts_gives_what_small_ones_do(tiny):
    small, large = (
        log_probabilities(tiny("experts"), "-ub", rows, plugin=True, context=640, chunks=1)[0]
        for rows in (31, 640)
    )
    assert np.median(np.abs(small - large)) < 0.02


@pytest.mark.parametrize("types", ["Q2_K", "Q5_0", "IQ4_XS"])
def test_other_types_of_file(tiny, types):
    assert_as_near_as_stock(tiny("dense", types))


def test_a_type_that_we_lack_stays_with_ggml(tiny):
    line = r"took \d\d?% of the 1 MB of matrices on the CPU; the rest are IQ3_S.*"
    assert_as_near_as_stock(tiny("dense", "IQ3_S"), line=line)


def test_a_real_model_is_as_near_to_float32_as_in_stock(tmp_path):
    gguf_models.write_smollm(path := tmp_path / "smol.gguf")
    stock, ours, lines = divergences(quantized(path, "Q4_K_M"), chunks=1)
    assert 0 < ours.mean() <= 1.1 * stock.mean()
    assert re.fullmatch(TOOK_ALL, *lines)


@contextmanager
def serving(model, *more, plugin=True):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -np 4 -kvu -c 4096 -t 2 --log-disable".split()
    command = [*(TILERY if plugin else []), "llama-server", "-m", str(model), *options, *more]

    def ask(path="/completion", **request):
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", path, json.dumps(request))
        return connection

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for _ in range(600):
                with suppress(ConnectionError):
                    if ask("/tokenize", content="a").getresponse().status == 200:
                        break
                assert server.poll() is None
                time.sleep(0.1)
            yield ask
        finally:
            server.send_signal(signal.SIGINT)
            stderr = server.communicate(timeout=60)[1]
    assert server.returncode == 0
    assert not plugin or re.fullmatch(TOOK_ALL, *notices(stderr))


def test_embeddings_are_as_near_to_float32_as_in_stock(tiny):
    def embed(model, *options, plugin=False):
        with serving(model, "--embeddings", *options, plugin=plugin) as ask:
            reply = ask("/v1/embeddings", input=["one", "a second", "third"]).getresponse()
            return np.array([row["embedding"] for row in json.load(reply)["data"]])

    model = tiny("embedding")
    truth = embed(quantized(model, "F32"), "-fa", "off")
    stock, ours = embed(model), embed(model, plugin=True)
    assert 0 < np.linalg.norm(ours - truth) <= 1.1 * np.linalg.norm(stock - truth)


def test_single_nodes_that_no_model_here_has():
    run(sys.executable, Path(__file__).with_name("ggml_nodes.py"))


def test_a_server_keeps_its_requests_apart(tiny):
    text = TEXT.read_text("ascii", "ignore")
    prompts = [text[start : start + 60 + start // 10] for start in range(0, 2000, 500)]
    letters = "root ::= [a-z]+"  # Other bytes might not make UTF-8.
    usual = {
        "n_predict": 12,
        "temperature": 0,
        "n_probs": 3,
        "ignore_eos": True,
        "grammar": letters,
    }

    with serving(tiny("dense")) as ask:

        def complete(prompt, reuse=False):
            reply = json.load(ask(prompt=prompt, cache_prompt=reuse, **usual).getresponse())
            steps = reply["completion_probabilities"]
            return [step["logprob"] for step in steps], reply["timings"]["cache_n"]

        alone = [complete(prompt)[0] for prompt in prompts]
        cancelled = ask(prompt=text[:200], stream=True, **usual | {"n_predict": 3000})
        assert cancelled.getresponse().readline().startswith(b"data:")
        cancelled.close()
        with ThreadPoolExecutor(4) as pool:
            together = [found for found, _ in pool.map(complete, prompts)]
        again, reused = complete(prompts[3], reuse=True)
    assert reused > 0
    # A text may part from another at a near tie, and what follows then differs.
    for found, expected in zip([*together, again], [*alone, alone[3]], strict=True):
        assert len(found) == 12
        np.testing.assert_allclose(found[:2], expected[:2], atol=0.05)
    assert np.median(np.abs(np.array(together) - alone)) < 0.05


def test_loading_and_freeing_a_model_leaves_memory_flat(tiny):
    def peak_kilobytes(loads):
        options = [
            "-p",
            "8",
            "-n",
            "0",
            "-r",
            "1",
            "-t",
            "2",
            "-mmp",
            ",".join("01" * (loads // 2)),
        ]
        command = [*TILERY, "llama-bench", "-m", str(tiny("experts")), *options]
        script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        done = run(sys.executable, "-c", script, *command)
        assert done.stdout.count("pp8") == loads
        assert re.fullmatch(TOOK_ALL, *notices(done.stderr))
        return int(done.stdout.split()[-1])

    # Keeping each copy would add forty times the model.
    assert peak_kilobytes(50) - peak_kilobytes(10) < 4 * tiny("experts").stat().st_size / 1024


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("F16", [], "the matrices are F16"),
        (
            "Q4_K_M",
            ["--no-repack"],
            "llama.cpp offered none, as it does with a GPU or with --no-repack",
        ),
    ],
)
def test_it_says_why_it_took_no_weights(tiny, kind, options, reason):
    lines = log_probabilities(tiny("dense", kind), *options, plugin=True)[1]
    assert lines == [f"took no weights, since {reason}; attention is tilery's"]


def test_it_steps_aside_from_a_ggml_that_it_does_not_know(tmp_path):
    (tmp_path / "a.c").write_text(
        'const char* ggml_version(void) { return "7.1.0"; }\n'
        "long ggml_tensor_overhead(void) { return 368; }\n"
        "void* ggml_backend_dev_by_type(int type) { static int device; return &device; }"
    )
    (tmp_path / "b.c").write_text(
        "void* ggml_backend_dev_by_type(int);\n"
        "int main(void) { return !ggml_backend_dev_by_type(0); }"
    )
    run("gcc", "-shared", "-fPIC", "a.c", "-o", library := tmp_path / "libggml.so", cwd=tmp_path)
    run("gcc", "b.c", library, "-o", "host", cwd=tmp_path)
    (line,) = notices(run(tmp_path / "host", plugin=True).stderr)
    assert line.startswith("took no weights, since ggml is 7.1.0, but the plug-in knows")


def test_a_program_that_runs_no_model_or_has_no_ggml_is_not_passed_in_silence(tmp_path):
    assert notices(run("llama-cli", "--version", plugin=True).stderr) == [
        "took no weights, since no model was run"
    ]
    assert "true has no shared library of ggml" in run("true", plugin=True).stderr
    (tmp_path / "a.c").write_text("int main(void) { return 0; }")
    run("gcc", "-static", "a.c", cwd=tmp_path)
    assert "is linked statically" in run(tmp_path / "a.out", plugin=True).stderr


def test_arguments_signals_and_exit_codes_pass_through(refused):
    words = ["--json", "--help", "--", "a b", "$HOME", ""]
    assert run("printf", "%s|", *words, plugin=True).stdout == "|".join(words) + "|"
    for script, code in [("exit 7", 7), ("kill -PIPE $$", -signal.SIGPIPE)]:
        assert subprocess.run([*TILERY, "sh", "-c", script], capture_output=True).returncode == code
    assert "name a program" in refused("llama")
    assert "nothing-such is not a program" in refused("llama", "nothing-such")


def test_the_benchmark_shows_both_speeds(tiny, cli, refused):
    found = cli("bench", "llama", tiny("dense"), "--threads=1", "--turns=1", "--json").json()
    assert (found["host"], found["threads"]) == ("llama-bench", 1)
    assert min(*found["stock"].values(), *found["tilery"].values()) > 0
    assert re.fullmatch(TOOK_ALL, found["note"])
    assert "is not a GGUF file" in refused("bench", "llama", TEXT)
    assert "llama needs a model" in refused("bench", "llama")


def test_the_stock_run_is_without_a_plugin_that_the_user_has_set(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "/a/libtilery_ggml_preload.so /b/other.so")
    monkeypatch.setenv("GGML_BACKEND_PATH", "/a b/libtilery_ggml.so")
    assert without_plugin()["LD_PRELOAD"] == "/b/other.so"
    assert "GGML_BACKEND_PATH" not in without_plugin()


def test_the_import_brings_no_pytorch_and_warns_of_a_model_that_came_first(tmp_path):
    (tmp_path / "llama_cpp.py").write_text("class Llama: ...\nmodel = Llama()")
    script = "import sys, tilery.compat.llama_cpp; assert 'torch' not in sys.modules"
    assert "loaded before this import" in run(sys.executable, "-c", script, cwd=tmp_path).stderr


@pytest.mark.skipif(not os.environ.get("FULL"), reason="llama-cpp-python takes long to build")
def test_llama_cpp_python_needs_only_an_import(tiny):
    script = """
import sys, numpy as np, llama_cpp
def logits(path):
    model = llama_cpp.Llama(path, flash_attn=True, logits_all=True, verbose=False)
    model.eval(list(range(3, 103)))
    return model.scores[:100].copy()
truth, stock = logits(sys.argv[2]), logits(sys.argv[1])
import tilery.compat.llama_cpp
print(np.linalg.norm(logits(sys.argv[1]) - truth) / np.linalg.norm(stock - truth))
"""
    done = run(sys.executable, "-c", script, tiny("dense"), quantized(tiny("dense"), "F32"))
    assert 0 < float(done.stdout) <= 1.1
    assert float(done.stdout) != 1
    assert re.fullmatch(TOOK_ALL, *notices(done.stderr))

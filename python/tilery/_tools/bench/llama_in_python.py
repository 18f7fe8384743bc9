"""Run as a script, it times llama-cpp-python and prints what `llama-bench -o json` would."""

import importlib
import sys
import time

from tilery._tools.bench.llama import DECODE_TOKENS, PROMPT_TOKENS
from tilery._tools.show.console import print_json


def main(path: str, threads: int) -> None:
    llama_cpp = importlib.import_module("llama_cpp")
    options = {"n_ctx": PROMPT_TOKENS + DECODE_TOKENS, "flash_attn": True, "verbose": False}
    threads = threads or llama_cpp.Llama(path, vocab_only=True, verbose=False).n_threads
    model = llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, **options)
    tokens = [i % model.n_vocab() for i in range(PROMPT_TOKENS)]
    model.eval(tokens[:2])  # It brings the weights into memory.
    model.reset()

    start = time.perf_counter()
    model.eval(tokens)
    middle = time.perf_counter()
    for token in tokens[:DECODE_TOKENS]:
        model.eval([token])
    end = time.perf_counter()
    prompt = {"n_prompt": PROMPT_TOKENS, "n_depth": 0, "avg_ts": PROMPT_TOKENS / (middle - start)}
    decode = {"n_prompt": 0, "n_depth": PROMPT_TOKENS, "avg_ts": DECODE_TOKENS / (end - middle)}
    print_json([row | {"n_threads": threads} for row in (prompt, decode)])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

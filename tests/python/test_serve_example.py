"""examples/serve.py, on a real model in 4 bits."""

import runpy
from pathlib import Path

import pytest
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 12


@pytest.fixture(scope="module")
def generate():
    example = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/serve.py"))
    model, tokenizer = example["PagedModel"](NAME), transformers.AutoTokenizer.from_pretrained(NAME)

    def run(**options):
        prompts = map(tokenizer.encode, example["PROMPTS"])
        requests = [example["Request"](ids, len(ids) + NEW_TOKENS) for ids in prompts]
        example["serve"](model, requests, **options)
        texts = [tokenizer.decode(request.tokens[-NEW_TOKENS:]) for request in requests]
        return texts, sum(request.accepted_drafts for request in requests)

    return run


def test_drafts_and_batch_mates_leave_the_text_unchanged(generate):
    plain, _ = generate(batch_size=1, drafts=0)
    assert "Monday, Tuesday" in plain[0]
    texts, accepted = generate(batch_size=3, drafts=15)
    assert texts == plain
    assert accepted >= 5


def test_the_chunk_size_leaves_it_unchanged_if_invariant(generate):
    whole, _ = generate(chunk=1000, batch_size=4, invariant=True)
    assert generate(chunk=7, batch_size=2, invariant=True)[0] == whole

"""A tiny model of each architecture gives what eager attention does, or is refused when loaded.

A seeded sample runs by default, and all of them with FULL=1.
"""

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import tilery
from attention_sweep import compare, with_attention
from tilery.compat._hf.layers import calls_tilery
from tiny_models import Unbuildable, build, decoder_class, swept

PAST_FAILURES = [
    *(
        "bart",
        "blt",
        "bridgetower",
        "deepseek_v4",
        "diffusion_gemma",
        "gemma4_text",
        "grounding-dino",
    ),
    *("bigbird_pegasus", "lfm2_moe", "pegasus_x", "splinter", "videoprism"),
]
KINDS = swept(PAST_FAILURES, sample=20)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_matches_eager_attention_or_is_refused(kind, record_property):
    check(record_property, kind)


def test_the_sweep_sees_tilerys_calls_and_would_notice_wrong_ones():
    assert compare(*build("llama")).outcome == "matches"


@pytest.mark.parametrize("kind", list(filter(decoder_class, KINDS)), ids="{} decoder".format)
def test_so_does_its_decoder_alone(kind, record_property):
    is_encoder_too = hasattr(transformers.CONFIG_MAPPING[kind], "is_decoder")
    check(
        record_property, kind, decoder_class(kind), **{"is_decoder": True} if is_encoder_too else {}
    )


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
)
@torch.no_grad()
def test_documents_in_one_row_are_kept_apart_or_refused(kind):
    is_encoder_too = hasattr(transformers.CONFIG_MAPPING[kind], "is_decoder")
    try:
        eager, inputs = build(
            kind, decoder_class(kind), **{"is_decoder": True} if is_encoder_too else {}
        )
        documents = inputs["input_ids"][:1].split([5, 8], 1)
        places = [torch.arange(5)[None], torch.arange(8)[None]]
        apart = [eager(x, position_ids=at).logits for x, at in zip(documents, places, strict=True)]
    except Exception as error:
        pytest.skip(f"does not run on text alone: {error}"[:200])
    offsets = torch.tensor([0, 5, 13]).int()
    packing = {
        "cu_seq_lens_q": offsets,
        "cu_seq_lens_k": offsets,
        "position_ids": torch.cat(places, 1),
    }
    try:
        ours = with_attention(eager, "tilery")
        if not any(calls_tilery(type(module)) for module in ours.modules()):
            pytest.skip("has no attention")
        found = ours(torch.cat(documents, 1), **packing).logits
    except tilery.Error:
        return
    torch.testing.assert_close(found, torch.cat(apart, 1), rtol=1e-3, atol=1e-3)


def check(record_property, kind, cls=None, **options):
    try:
        model, inputs = build(kind, cls, **options)
    except Unbuildable as error:
        pytest.skip(f"cannot be built: {error}"[:200])
    verdict = compare(model, inputs)
    record_property("verdict", vars(verdict))
    assert verdict.outcome != "wrong", verdict.reason

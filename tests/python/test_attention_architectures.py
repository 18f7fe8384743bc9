"""A tiny model of each architecture gives what eager attention does, or is refused when loaded.

A seeded sample runs by default, and all of them with FULL=1.
"""

import pytest
import transformers

from attention_sweep import compare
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
    *("pegasus_x", "splinter", "videoprism"),
]
KINDS = swept(PAST_FAILURES, sample=20)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_matches_eager_attention_or_is_refused(kind, record_property):
    check(record_property, kind)


@pytest.mark.parametrize("kind", list(filter(decoder_class, KINDS)), ids="{} decoder".format)
def test_so_does_its_decoder_alone(kind, record_property):
    is_encoder_too = hasattr(transformers.CONFIG_MAPPING[kind], "is_decoder")
    check(
        record_property, kind, decoder_class(kind), **{"is_decoder": True} if is_encoder_too else {}
    )


def check(record_property, kind, cls=None, **options):
    try:
        model, inputs = build(kind, cls, **options)
    except Unbuildable as error:
        pytest.skip(f"cannot be built: {error}"[:200])
    verdict = compare(model, inputs)
    record_property("verdict", vars(verdict))
    assert verdict.outcome != "wrong", verdict.reason

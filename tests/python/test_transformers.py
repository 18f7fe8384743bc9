"""attn_implementation="tilery", on a pretrained model and on small ones with each feature."""

from unittest import mock

import pytest
import torch
import transformers
from packaging.version import Version

import tilery
import tilery.compat.transformers
from attention_sweep import with_attention
from tilery.compat._hf import masks, sentences
from tiny_models import build

PROMPTS = [
    "The capital of France is",
    "Once upon a time, in a village by the sea, there lived",
    "1",
]


def test_a_pretrained_model_gives_sdpas_tokens_alone_and_left_padded(pretrained):
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def generate(attention):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            pretrained, attn_implementation=attention
        ).float()
        return [
            model.generate(
                **tokenizer(batch, return_tensors="pt", padding=True),
                max_new_tokens=12,
                do_sample=False,
                cache_implementation=cache,
            ).tolist()
            for batch, cache in [(PROMPTS[:1], None), (PROMPTS, None), (PROMPTS[:1], "static")]
        ]

    assert generate("tilery") == generate("sdpa")


SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
}


def small_model(kind, attention, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **options)
    return transformers.AutoModel.from_config(config, attn_implementation=attention).eval()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mistral", {"sliding_window": 5}),
        ("gemma2", {"sliding_window": 5, "attn_logit_softcapping": 0.5}),
        ("gpt_oss", {"sliding_window": 5, "num_local_experts": 4}),  # It has sinks.
        ("bert", {}),
    ],
)
@pytest.mark.parametrize("padding", [0, 6])
def test_windows_caps_sinks_and_encoders_match_eager_attention(kind, options, padding):
    tokens = torch.arange(40).view(2, 20)
    mask = torch.ones_like(tokens)
    mask[1, :padding] = 0
    ours, eager = (
        small_model(kind, attention, **options)(tokens, attention_mask=mask)[0][mask == 1]
        for attention in ("tilery", "eager")
    )
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4)


def test_an_additive_mask_works_unless_it_holds_biases():
    model, tokens = small_model("llama", "tilery"), torch.arange(6)[None]
    additive = torch.full((1, 1, 6, 6), torch.finfo().min).triu(1)
    torch.testing.assert_close(model(tokens, attention_mask=additive)[0], model(tokens)[0])
    with pytest.raises(tilery.Error, match="attention_mask holds biases"):
        model(tokens, attention_mask=additive + 0.5)


def test_dropout_in_training_is_refused():
    model = small_model("llama", "tilery", attention_dropout=0.1).train()
    with pytest.raises(tilery.Error, match=r"dropout is 0\.1"):
        model(torch.arange(6)[None])


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt"])
def test_a_model_with_attention_code_of_its_own_is_refused(kind):
    with pytest.raises(tilery.Error, match=f"{kind} has attention code of its own"):
        small_model(kind, "tilery")


def test_autocast_gives_what_it_does_with_sdpa():
    with torch.autocast("cpu", torch.bfloat16):
        ours, sdpa = (
            small_model("llama", attention)(torch.arange(6)[None])[0]
            for attention in ("tilery", "sdpa")
        )
    assert (ours - sdpa).norm() < 0.03 * sdpa.norm()


# Older releases lack some of these models, or write them otherwise, or cannot be compiled.
recent = pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.27"), reason="needs transformers 5.27"
)
GEMMA_4 = pytest.param("gemma4_text", marks=recent)


def both(kind, cls=None, **options):
    """A tiny model with tilery's attention, the same with eager's, and its inputs."""
    eager, inputs = build(kind, cls, **options)
    ours = with_attention(eager, "tilery")
    return ours.requires_grad_(False), eager.requires_grad_(False), inputs


def assert_same_logits(found, expected):
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("keep", [0, 1, 3, 50])
@pytest.mark.parametrize("window", [5, 100])
@recent
def test_layers_that_share_keys_may_drop_queries(keep, window):
    ours, eager, inputs = both("gemma4_text", sliding_window=window)
    assert eager.config.num_kv_shared_layers > 0
    assert_same_logits(ours(**inputs, logits_to_keep=keep), eager(**inputs, logits_to_keep=keep))


@pytest.mark.parametrize("kind", ["llama", "mistral", GEMMA_4])
def test_unpadded_generation_builds_no_mask(kind):
    model, _, inputs = both(kind)
    with (
        mock.patch.object(masks.Pattern, "as_booleans", side_effect=AssertionError),
        mock.patch.object(masks.masking_utils, "sdpa_mask", side_effect=AssertionError),
        mock.patch.object(sentences, "attention", wraps=tilery.attention) as calls,
    ):
        ones = torch.ones_like(inputs["input_ids"])
        model.generate(**inputs, attention_mask=ones, min_new_tokens=3, max_new_tokens=3)
    assert {call.kwargs["mask"] for call in calls.call_args_list} == {None}


def test_padding_gets_what_eager_attention_gives_it():
    ours, eager, inputs = both("llama")
    mask = torch.ones_like(inputs["input_ids"])
    mask[1, :4] = 0
    assert_same_logits(ours(**inputs, attention_mask=mask), eager(**inputs, attention_mask=mask))


@pytest.mark.parametrize("kind", ["llama", GEMMA_4])
@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize(("rows", "keep"), [(1, 0), (1, 10), (2, 0), (2, 10)])
def test_documents_in_one_row_are_as_if_run_apart(kind, use_cache, rows, keep):
    ours, eager, inputs = both(kind)
    tokens, lengths = inputs["input_ids"][:rows], [5, 8]
    offsets = torch.tensor([0, *lengths * rows]).cumsum(0).int()
    packing = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "use_cache": use_cache}
    packing["position_ids"] = torch.cat([torch.arange(n) for n in lengths])[None]
    apart = torch.cat([eager(part).logits for part in tokens.split(lengths, 1)], 1)
    found = ours(tokens, logits_to_keep=keep, **packing).logits
    torch.testing.assert_close(found, apart[:, -keep:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["falcon", "nemotron", "stablelm"])
@recent
def test_a_model_that_loses_the_offsets_refuses_them_and_names_a_way_that_works(kind):
    ours, eager, inputs = both(kind)
    tokens = inputs["input_ids"][:1, :4]
    packing = {"cu_seq_lens_q": torch.tensor([0, 2, 4]), "position_ids": torch.arange(4)[None] % 2}
    with pytest.raises(tilery.Error, match="does not pass cu_seq_lens_q on"):
        ours(tokens, **packing)
    found = ours(tokens, **packing, use_cache=False).logits
    torch.testing.assert_close(found.view(2, 2, -1), eager(tokens.view(2, 2)).logits)


@pytest.mark.parametrize("kind", ["llama4_text", "lfm2_moe", "jamba"])
@recent
def test_a_model_that_looks_along_its_rows_refuses_documents(kind):
    ours, _, inputs = both(kind)
    packing = {"cu_seq_lens_q": torch.tensor([0, 2, 4]), "position_ids": torch.arange(4)[None] % 2}
    with pytest.raises(tilery.Error, match="cannot keep the documents of cu_seq_lens_q apart"):
        ours(inputs["input_ids"][:1, :4], **packing)


def test_offsets_that_miss_some_tokens_are_refused():
    with pytest.raises(tilery.Error, match=r"cu_seq_lens_q runs from 0 to 5, but .* the 6 tokens"):
        small_model("llama", "tilery")(torch.arange(6)[None], cu_seq_lens_q=torch.tensor([0, 2, 5]))


@pytest.mark.parametrize("is_causal", [None, False, True])
def test_any_strides_work_and_only_a_layer_that_says_so_is_causal(is_causal):
    layer = torch.nn.Module()
    if is_causal is not None:
        layer.is_causal = is_causal
    q, k, v = torch.randn(3, 2, 4, 8, 6, generator=torch.manual_seed(0)).transpose(-1, -2)
    out, _ = transformers.AttentionInterface()["tilery"](layer, q, k, v, None)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=bool(is_causal))
    torch.testing.assert_close(out, expected.transpose(1, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output_attentions": True}, "output_attentions"), ({"head_mask": 1}, "passes head_mask")],
)
def test_a_keyword_that_may_matter_is_refused(options, message):
    rows = torch.ones(1, 1, 2, 8)
    with pytest.raises(tilery.Error, match=message):
        transformers.AttentionInterface()["tilery"](torch.nn.Module(), *[rows] * 3, None, **options)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("t5", "passes position_bias"), ("doge", "adds biases"), ("gpt_neo", "code of its own")],
)
@recent
def test_a_model_is_refused_when_it_is_loaded_or_switched(kind, reason, tmp_path):
    model, _ = build(kind)
    model.save_pretrained(tmp_path)
    with pytest.raises(tilery.Error, match=f"{kind} .*{reason}"):
        type(model).from_pretrained(tmp_path, attn_implementation="tilery")
    with pytest.raises(tilery.Error, match=reason):
        model.set_attn_implementation("tilery")
    assert model.config._attn_implementation == "eager"


def test_a_model_that_writes_to_its_mask_is_obeyed():
    mask = masks.make_mask(batch_size=1, q_length=3, kv_length=3)
    last_row = mask[:, :, -1:, :]
    mask[..., 0] = -torch.inf
    assert masks.pattern_of(last_row, 1, 3).visible.flatten().tolist() == [False, True, True]


@pytest.mark.parametrize("tracer", ["compile", "export"])
@recent
def test_a_traced_model_follows_the_padding_that_it_is_later_given(tracer):
    ours, eager, inputs = both("mistral", num_hidden_layers=1)
    inputs |= {"attention_mask": torch.ones_like(inputs["input_ids"]), "use_cache": False}
    if tracer == "compile":
        traced = torch.compile(ours, fullgraph=True, backend="aot_eager")
    else:
        traced = torch.export.export(ours, (), inputs).module()
    assert_same_logits(traced(**inputs), eager(**inputs))
    inputs["attention_mask"][1, :4] = 0
    assert_same_logits(traced(**inputs), eager(**inputs))


@recent
def test_a_compiled_decode_step_on_a_static_cache_is_one_graph():
    ours, eager, inputs = both("llama", num_hidden_layers=1)
    graphs = []
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "cache_implementation": "static"}
    ours.model.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(ours.generate(**inputs, **options), eager.generate(**inputs, **options))
    assert len(graphs) == 2  # The prompt's, and that of every later step.

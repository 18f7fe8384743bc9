"""attn_implementation="tilery", on a pretrained model and on small ones with each feature."""

import pytest
import torch
import transformers

import tilery
import tilery.compat.transformers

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
        small_model(kind, "tilery")(torch.arange(6)[None])


def test_autocast_gives_what_it_does_with_sdpa():
    with torch.autocast("cpu", torch.bfloat16):
        ours, sdpa = (
            small_model("llama", attention)(torch.arange(6)[None])[0]
            for attention in ("tilery", "sdpa")
        )
    assert (ours - sdpa).norm() < 0.03 * sdpa.norm()

"""Through the transformers front, a token's bits depend on neither its batch nor its drafts."""

import pytest
import torch
import transformers

import tilery
import tilery.compat.transformers
from tilery.compat._hf import sentences
from tilery.nn import quantize_linears

SMALL = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.3,
}
KINDS = {"llama": {}, "mistral": {"sliding_window": 45}}
LENGTHS = [150, 3, 40, 64, 65]


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def four_bit(kind, attention="tilery"):
    """PyTorch's own matmul would round differently for each number of rows."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **KINDS.get(kind, {}))
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    quantize_linears(model, bits=4)
    return model


def tokens(count):
    return torch.randint(50, (1, count), generator=torch.Generator().manual_seed(count))


def padded(lengths, side):
    places = torch.arange(max(lengths))
    mask = places < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if side == "left" else mask
    ids = torch.zeros(mask.shape, dtype=torch.int64)
    ids[mask] = torch.cat([tokens(length)[0] for length in lengths])
    return ids, mask


def run(model, ids, mask, cache=None):
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    options = {} if cache is None else {"past_key_values": cache}
    return model(ids, attention_mask=mask.long(), position_ids=positions, **options)[0]


@pytest.mark.parametrize("kind", [*KINDS, "bert"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("lengths", [LENGTHS, [7, 30], [70, 200]])
def test_a_sentence_in_a_padded_batch_gives_what_it_gives_alone(kind, side, lengths):
    model = four_bit(kind)
    ids, mask = padded(lengths, side)
    for row, real, length in zip(run(model, ids, mask), mask, lengths, strict=True):
        assert torch.equal(row[real], model(tokens(length))[0][0]), length


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("static", [False, True])
def test_decoding_in_a_batch_and_in_any_cache_gives_the_same(kind, static):
    model = four_bit(kind)

    def last_step(lengths, cache):
        ids, mask = padded(lengths, "left")
        run(model, ids, mask, cache)
        for token in range(9):
            mask = torch.nn.functional.pad(mask, (0, 1), value=True)
            states = run(model, torch.full((len(lengths), 1), token), mask, cache)
        return states

    batch = transformers.StaticCache(model.config, 333) if static else transformers.DynamicCache()
    alone = [last_step([n], transformers.DynamicCache(config=model.config)) for n in LENGTHS]
    assert torch.equal(last_step(LENGTHS, batch), torch.cat(alone))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("attention", "cuts", "other_cuts"),
    [("tilery", [100, 16, 5], [100, *[1] * 21]), ("tilery_invariant", [200], [70, 1, 129])],
)
def test_how_tokens_are_fed_changes_no_bit(kind, attention, cuts, other_cuts):
    model = four_bit(kind, attention)

    def fed(sizes):
        cache = transformers.DynamicCache(config=model.config)
        parts = tokens(sum(sizes)).split(sizes, dim=1)
        return torch.cat([model(part, past_key_values=cache)[0] for part in parts], dim=1)

    assert torch.equal(fed(cuts), fed(other_cuts))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prompt", [20, 61, 95])
def test_assisted_generation_gives_the_same_logits(kind, prompt):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **KINDS[kind], eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="tilery")
    quantize_linears(model.eval(), bits=4, skip=())
    ids = tokens(12).repeat(1, 8)[:, :prompt]  # So that the very first step has drafts.

    def logits(**options):
        wanted = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return torch.cat(model.generate(ids, max_new_tokens=12, **wanted, **options).logits)

    assert torch.equal(logits(prompt_lookup_num_tokens=10), logits())


def test_a_decoders_padded_target_gives_what_it_gives_alone():
    torch.manual_seed(0)
    sizes = {
        f"{part}coder_{what}": 2 for part in ("en", "de") for what in ("layers", "attention_heads")
    }
    config = transformers.BartConfig(
        vocab_size=50, d_model=64, encoder_ffn_dim=64, decoder_ffn_dim=64, init_std=0.3, **sizes
    )
    model = transformers.AutoModel.from_config(config, attn_implementation="tilery").eval()
    quantize_linears(model, bits=4)
    ids, mask = padded([20, 80], "right")
    batch = model(
        tokens(30).expand(2, -1), decoder_input_ids=ids, decoder_attention_mask=mask.long()
    )
    assert torch.equal(batch[0][0, :20], model(tokens(30), decoder_input_ids=tokens(20))[0][0])


def test_a_sentence_that_the_front_calls_long_never_takes_a_decode_kernel():
    lengths = [sentences.SHORT + 1]
    plan = tilery.plan_attention(q_lens=lengths, kv_lens=lengths, q_heads=1, kv_heads=1, head_dim=8)
    assert plan.to_dict()["kernel"].endswith(".prefill")

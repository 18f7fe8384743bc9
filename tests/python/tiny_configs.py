"""Shrinks the default config of any transformers architecture, and keeps what makes it odd.

Mixed layer types, shared KV layers, grouped heads and experts all stay. Windows become shorter
than the inputs.
"""

import inspect
import re

import transformers

WIDTH, HEADS, HEAD_SIZE, WINDOW = 64, 4, 16, 5
VOCABULARY = 256
FIRST_WORD = 128  # Special tokens lie below.

# The first pattern that a setting's whole name matches gives its greatest value.
LIMITS = {
    r"(.*_)?vocab_size(_per_layer_input)?|ngram_vocab_size_base|.*hash_group_vocab": VOCABULARY,
    r"(.*_)?(num|n)_(key_value|kv)_heads|.*num_attention_groups|.*num_key_heads": 2,
    r"(.*_)?(heads|n_head|nhead)|num_head": HEADS,
    r"qk_(rope|nope)_head_dim|rotary_dim": HEAD_SIZE // 2,
    r"(.*_)?(head_dim|head_size|d_head)|d_kv|dim_head|kv_channels|query_pre_attn_scalar": HEAD_SIZE,
    r".*(state_size|d_state|chunk_size|_rank)": HEAD_SIZE,
    r"sliding_window(_size)?": WINDOW,
    r".*experts_per_tok(en)?|moe_k|moe_topk|top_k_experts|topk_group|n_groups?": 2,
    r"(.*_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r".*(intermediate|ffn|mlp|feedforward|feed_forward).*(size|dim).*|d_ff|d_inner|n_inner|dff"
    r"|dim_feedforward|.*linear_units": 2 * WIDTH,
    r".*(hidden|embed|embedding|emb|proj|projection|output)_(size|dim)(_global|_per_layer_input)?"
    r"|d_model|n_embd|dim|d_embed|hidden_dimension|model_dim": WIDTH,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions": 512,
    r"max_source_positions": 32,
    r"num_queries": 8,
    r"index_topk|indexer_budget": 8,
    r"conv_dim|tdnn_dim|upsample_initial_channel|codebook_size|num_filters": WIDTH,
    r"depths|num_block_repeats": 2,
}
DEPTH = (
    r"(.*_)?(num|n)_(hidden_|decoder_|encoder_)?layers?|(.*_)?(en|de)coder_layers|depth|num_blocks"
)
TOKEN = r".*_(token_id|token_index|token_ids)|(pad|eos|bos|mask|unk)_index"
# These follow from other settings, and are left for the config to work out.
DERIVED = {"qk_head_dim", "stage_names", "transformers_version"}

# What the patterns get wrong.
EXCEPTIONS = {}


def _limited(name, value):
    limit = next((most for names, most in LIMITS.items() if re.fullmatch(names, name)), None)
    if isinstance(value, list | tuple):
        return type(value)(_limited(name, item) for item in value)
    return min(value, limit) if limit and type(value) is int else value


def _small_token(token, renumbered):
    if isinstance(token, list | tuple):
        return [_small_token(item, renumbered) for item in token]
    if not isinstance(token, int) or token < FIRST_WORD // 2:
        return token
    return renumbered.setdefault(token, FIRST_WORD // 2 + len(renumbered))


def _keep_few_layers(settings):
    """Keeps one layer of each sort, and at least two. Layers that share KV need a second set."""
    for name in [name for name in settings if re.fullmatch(DEPTH, name)]:
        depth = settings[name]
        if type(depth) is not int or depth <= 2:
            continue
        lists = {
            key: value
            for key, value in settings.items()
            if isinstance(value, list | tuple) and len(value) == depth > 4
        }
        labels = [value for key, value in lists.items() if re.search("type|rope_layers", key)]
        sorts = [str([label[layer] for label in labels]) for layer in range(depth)]
        kept = sorted({sorts.index(sort) for sort in sorts})[:6]
        kept = kept if len(kept) > 1 else [0, 1]
        if "num_kv_shared_layers" in settings:
            settings["num_kv_shared_layers"] = len(kept)
            kept *= 2
        settings[name] = len(kept)
        settings.update({key: [value[layer] for layer in kept] for key, value in lists.items()})


def _settings(config):
    takes = set()
    for cls in type(config).__mro__:
        takes |= set(inspect.signature(cls.__init__).parameters)
    return {name: value for name, value in vars(config).items() if name in takes - DERIVED}


def _shrunk(config, renumbered, options):
    settings = _settings(config)
    _keep_few_layers(settings)
    for name, value in settings.items():
        if isinstance(value, transformers.PretrainedConfig):
            inner = _shrunk(value, renumbered, options.pop(name, {}))
            settings[name] = inner.to_dict()
        elif re.fullmatch(TOKEN, name):
            settings[name] = _small_token(value, renumbered)
        elif name.startswith("rope_") and isinstance(value, dict) and "mrope_section" in value:
            settings[name] = value | {"mrope_section": [2, 3, 3]}
        else:
            settings[name] = _limited(name, value)
    if "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        settings["num_key_value_heads"] = HEADS  # Latent attention has no groups.
        settings.pop("head_dim", None)
    if type(settings.get("patch_size")) is type(settings.get("image_size")) is int:
        settings["image_size"] = min(settings["image_size"], max(64, 4 * settings["patch_size"]))
    return type(config)(**settings | EXCEPTIONS.get(config.model_type, {}) | options)


def tiny_config(kind, **options):
    """`options` override settings. Those of an inner config go in a dict under its name."""
    return _shrunk(transformers.AutoConfig.for_model(kind), {}, options)

"""Shrinks the default config of any transformers architecture, and keeps what makes it odd.

Mixed layer types, shared KV layers, grouped heads and experts all stay. Windows become shorter
than the inputs.
"""

import copy
import inspect
import re

import transformers

WIDTH, HEADS, HEAD_SIZE, WINDOW = 64, 4, 16, 5
VOCABULARY = 256
FIRST_WORD = 128  # Special tokens lie below.

# The first pattern that a setting's whole name matches gives its greatest value.
COUNTS = {
    r"(.*_)?vocab_size(_per_layer_input)?|ngram_vocab_size_base|.*_group_vocab": VOCABULARY,
    r"sliding_window(_size)?|attention_chunk_size": WINDOW,
    r".*experts_per_tok(en)?|moe_k|moe_topk|top_k_experts|topk_group|n_groups?": 2,
    r"(.*_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r"(?!.*head).*(intermediate|ffn|mlp|feed_?forward).*(size|dim).*|d_ff|d_inner|n_inner|dff"
    r"|dim_feedforward|.*linear_units|share_expert_dim": 2 * WIDTH,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions": 512,
    r"max_source_positions": 32,
    r"num_queries|index_topk|indexer_budget|canvas_length|num_query_tokens": 8,
    r"depths|num_block_repeats|num_frames|index_kpool|num_layers_per_stack": 2,
}
WIDTHS = {
    r"(.*_)?(num|n)_(key_value|kv)_heads|.*num_attention_groups|.*num_key_heads": 2,
    r"(.*_)?(heads|n_head|nhead)|num_head": HEADS,
    r"qk_(rope|nope)_head_dim|rotary_dim": HEAD_SIZE // 2,
    r"(.*_)?(head_dim|head_size|d_head)|d_kv|dim_head|kv_channels|query_pre_attn_scalar": HEAD_SIZE,
    r".*(state_size|d_state|_rank)|(mamba_)?chunk_size": HEAD_SIZE,
    r".*(hidden|embed|embedding|emb|proj|projection|output)_(size|dim)(_global|_per_layer_input)?"
    r"|d_model|n_embd|dim|d_embed|.*hidden_dimension|model_dim|condition_dim|upsample_groups"
    r"|adapter_(in|out)_dim|codebook_dim|conv_dim|tdnn_dim|upsample_initial_channel": WIDTH,
    r"num_filters": 4,
}
DEPTH = (
    r"(.*_)?(num|n)_(hidden_|decoder_|encoder_)?layers?|(.*_)?(en|de)coder_layers|depth|num_blocks"
)
TOKEN = r".*_(token_id|token_index|token_ids|patch_id)|(pad|eos|bos|mask|unk)_index"
# These follow from other settings, and are left for the config to work out.
DERIVED = {"qk_head_dim", "stage_names", "transformers_version"}
# Some default configs leave these as None, and cannot be built so.
BLANKS = {
    "head_dim": HEAD_SIZE,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "prediction_length": 4,
}


def _mrope(*section, **more):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(section)}
    return {"rope_parameters": rope | more}


_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": HEAD_SIZE}
_MIXED = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
_INDEXER = {"n_heads": 2, "kv_heads": 1, "head_dim": HEAD_SIZE, "budget": 8, "compress_ratio": 2}

# What the patterns get wrong, by model type.
EXCEPTIONS = {
    "apertus1p5": {"image_token_offset": 96, "audio_token_offset": 112}
    | {"audio_config": {"codebook_size": 16}},
    "apertus1p5_vision_tokenizer": {
        "codebook_size": 16,
        "base_channels": 32,
        "latent_channels": 32,
    },
    "blt": {"use_cache": False},
    "blip-2": {"image_token_index": 3},
    "instructblip": {"image_token_index": 3},
    "dots3_note_audio_encoder": {"adapter_input_size": WIDTH},
    "fun_asr_nano": {"adaptor_config": {"intermediate_size": WIDTH // 4, "hidden_size": WIDTH}},
    "janus_vqgan": {"base_channels": 32, "latent_channels": 32, "channel_multiplier": [1, 1]},
    "emu3_vqgan": {"base_channels": 32, "channel_multiplier": [1, 1], "attn_resolutions": [1]},
    "kolibri1_1": {"num_hidden_layers": 4, "index_layers": [1], "kv_source_layers": [0, 1, 2, 1]}
    | {"index_num_heads": 2, "index_num_local_tokens": 2, "index_num_sink_tokens": 2}
    | {"index_compression": 2, "index_pool_size": 8}
    | {"layer_types": ["sliding_attention", "indexed_attention"] * 2},
    "muse_spark_audio": {"num_hidden_layers": 4, "hidden_sizes": [16, 16, 32, 32]},
    "perceiver": {"d_latents": WIDTH, "num_latents": 8, "num_self_attends_per_block": 2},
    "videoprism_vision_model": {"image_size": 72, "num_spatial_layers": 2},
    "vivit": {"image_size": 32},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _mrope(2, 3, 3)["rope_parameters"]}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": WIDTH},
    "dory": {"num_hidden_layers": 3, "layer_types": None}
    | dict.fromkeys(["n_input_layers", "n_recurrent_layers", "n_output_layers"], 1),
    "emu3": {"vocabulary_map": {"<image>": 3, "<|extra_200|>": 4}},
    "ernie4_5_vl_moe_text": _mrope(3, 3, 2),
    "esm": {"pad_token_id": 1},
    "esmc": {"num_key_value_heads": HEADS},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 2 * WIDTH},
    "glm4v_moe_text": _mrope(2, 1, 1, partial_rotary_factor=0.5),
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": _MAMBA | _MIXED,
    "hrm_text": {"num_hidden_layers": 16},
    "hy_v4_vl_text": _mrope(2, 1, 1),
    "inkling_vision": {"patch_size": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "layoutlmv3": {"coordinate_size": 12, "shape_size": 8},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "longcat_flash": {"head_dim": HEAD_SIZE // 2},
    "mamba2": {"num_heads": 8},
    "molmo2_adapter": {"vision_feature_layer": [1, 0]},
    "molmo3_adapter": {"vision_feature_layer": [1, 0]},
    "moonshine_streaming": {"num_key_value_heads": HEADS},
    "qwen4_exp_text": {f"indexer_{name}": value for name, value in _INDEXER.items()},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {"axial_pos_embds_dim": [16, 48]},
    "step3p5": {"sliding_window": WINDOW},
    "unlimited_ocr_text": {"num_key_value_heads": HEADS},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]}
    | {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": 2 * HEAD_SIZE},
} | dict.fromkeys(
    [
        *("glm4v_text", "glm_image_text", "glm_ocr_text", "hunyuan_vl_text", "paddleocr_vl_text"),
        *("qwen2_vl_text", "qwen2_5_vl_text", "qwen2_5_omni_text"),
    ],
    _mrope(2, 3, 3),
)


def _limited(name, value, limits):
    if isinstance(value, list | tuple) and "heads" in name and WIDTHS.keys() <= limits.keys():
        return [HEADS] * len(value)
    if isinstance(value, list | tuple):
        return type(value)(_limited(name, item, limits) for item in value)
    limit = next((most for names, most in limits.items() if re.fullmatch(names, name)), None)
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
        if type(depth) is not int or depth <= 2 or "depths" in settings:
            continue
        lists = {
            key: value
            for key, value in settings.items()
            if isinstance(value, list | tuple) and len(value) == depth > 4
        }
        labels = [value for key, value in lists.items() if re.search("type|no_rope_layers", key)]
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
    settings = {name: value for name, value in vars(config).items() if name in takes - DERIVED}
    if "depths" in settings and hasattr(config, "out_indices"):  # A backbone's stages all stay.
        settings["out_indices"] = config.out_indices
    return settings


def _shrunk(config, options, *, narrow, shallow, renumbered):
    settings = _settings(config)
    exceptions = copy.deepcopy(EXCEPTIONS.get(config.model_type, {})) if narrow else {}
    if shallow:
        _keep_few_layers(settings)
    for name, value in settings.items():
        if isinstance(value, transformers.PretrainedConfig):
            style = {"narrow": narrow, "shallow": shallow, "renumbered": renumbered}
            inner = exceptions.pop(name, {}) | options.pop(name, {})
            settings[name] = _shrunk(value, inner, **style).to_dict()
        elif re.fullmatch(TOKEN, name):
            settings[name] = _small_token(value, renumbered)
        elif value is None and narrow:
            settings[name] = BLANKS.get(name)
        elif isinstance(value, dict) and "mrope_section" in value and narrow:
            settings[name] = value | {"mrope_section": [2, 3, 3]}
        else:
            settings[name] = _limited(name, value, COUNTS | WIDTHS if narrow else COUNTS)
    if narrow and "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        settings["num_key_value_heads"] = HEADS  # Latent attention has no groups.
        settings.pop("head_dim", None)
    if type(settings.get("window_size")) is int and "depths" in settings:
        settings["window_size"] = 2  # Swin's must fit the last stage's image.
    if type(settings.get("patch_size")) is type(settings.get("image_size")) is int:
        side = 64 if settings["patch_size"] < 8 else 4 * settings["patch_size"]
        settings["image_size"] = min(settings["image_size"], side)
    return type(config)(**settings | exceptions | options)


def tiny_config(kind, *, narrow=True, shallow=True, **options):
    """`options` override settings. Those of an inner config go in a dict under its name.

    Some architectures tie widths, or layers' numbers, together in ways that are not known here.
    They can keep their widths (`narrow=False`) or their depth (`shallow=False`).
    """
    config, options = transformers.AutoConfig.for_model(kind), copy.deepcopy(options)
    return _shrunk(config, options, narrow=narrow, shallow=shallow, renumbered={})

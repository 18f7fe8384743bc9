"""`lut_from_gguf` on tensors as files hold them."""

import pickle

import gguf
import numpy as np
import pytest

import tilery

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def written(path, blocks, kind, order=gguf.GGUFEndian.LITTLE):
    writer = gguf.GGUFWriter(path, "llama", endianess=order)
    writer.add_tensor("blk.0.attn_q.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return gguf.GGUFReader(path).tensors[0]


# Where each type's block has the upper bytes of its float16 scales.
UPPER_BYTES = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"], (1,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (1, 3)),
    **dict.fromkeys(["Q3_K", "Q6_K", "TQ2_0"], (-1,)),
    "Q2_K": (-3, -1),
    "MXFP4": (),
}


def random_blocks(rng, name, *shape):
    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
    blocks[..., UPPER_BYTES[name]] &= 0xBF  # So that the scales are finite.
    if name == "MXFP4":
        blocks[..., 0] %= 251
    return blocks.reshape(*shape[:-1], -1), kind


@pytest.mark.parametrize("shape", [(19, 768), (3, 17, 512)])
@pytest.mark.parametrize("name", UPPER_BYTES)
def test_every_type_imports_without_loss(tmp_path, rng, name, shape):
    blocks, kind = random_blocks(rng, name, *shape)
    weights = tilery.lut_from_gguf(written(tmp_path / "a", blocks, kind))
    for same in (weights, tilery.lut_from_gguf(blocks, name), pickle.loads(pickle.dumps(weights))):
        np.testing.assert_array_equal(same.dequantize(), gguf.dequantize(blocks, kind))


@pytest.mark.parametrize("name", [name for name in UPPER_BYTES if name != "MXFP4"])
def test_packed_weights_are_hardly_larger_than_the_files(rng, name):
    blocks, _ = random_blocks(rng, name, 1024, 1024)
    assert tilery.lut_from_gguf(blocks, name).nbytes <= 1.05 * blocks.nbytes


@pytest.mark.parametrize("name", [name for name in UPPER_BYTES if name != "MXFP4"])
def test_every_type_multiplies_as_its_floats_do(isa, rng, name):
    blocks, kind = random_blocks(rng, name, 70, 1280)
    weights, x = tilery.lut_from_gguf(blocks, name), rng.standard_normal((13, 1280), np.float32)
    found, expected = tilery.lut_linear(x, weights), x @ gguf.dequantize(blocks, kind).T
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    np.testing.assert_array_equal(tilery.lut_linear(x[5], weights), found[5])


def test_a_tensor_of_floats_is_refused_by_name(tmp_path):
    with pytest.raises(tilery.Error, match="the type is F32, but must be Q2_K, Q3_K"):
        tilery.lut_from_gguf(written(tmp_path / "a", np.ones((2, 4), np.float32), None))


def test_a_big_endian_file_is_refused_if_the_order_matters(rng, tmp_path):
    weight = rng.standard_normal((4, 64), np.float32)
    tensor = written(tmp_path / "a", gguf.quantize(weight, Q4_0), Q4_0, gguf.GGUFEndian.BIG)
    for arguments in [(tensor,), (tensor.data, Q4_0), (np.asarray(tensor.data)[1:], "Q4_0")]:
        with pytest.raises(tilery.Error, match="big-endian"):
            tilery.lut_from_gguf(*arguments)

    blocks = gguf.quantize(weight, kind := gguf.GGMLQuantizationType.MXFP4)
    found = tilery.lut_from_gguf(written(tmp_path / "b", blocks, kind, gguf.GGUFEndian.BIG))
    np.testing.assert_array_equal(found.dequantize(), gguf.dequantize(blocks, kind))


def test_a_llamas_rows_are_put_back_in_order(rng, tmp_path):
    blocks = gguf.quantize(rng.standard_normal((12, 32), np.float32), Q4_0)
    # Rotated pairs lie half a head apart in transformers, and side by side in llama.cpp.
    tensor = written(tmp_path / "a", blocks[[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]], Q4_0)
    found = tilery.lut_from_gguf(tensor, rotary_heads=2)
    np.testing.assert_array_equal(found.dequantize(), gguf.dequantize(blocks, Q4_0))
    with pytest.raises(tilery.Error, match="rotary_heads is 4, but must divide the 12 rows"):
        tilery.lut_from_gguf(tensor, rotary_heads=4)

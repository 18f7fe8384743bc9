"""`lut_from_gguf` on tensors as files hold them."""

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

"""Small graphs on ggml's CPU with the plug-in. A script, since the plug-in stays for good."""

import ctypes
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p

import gguf
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tilery._files.libraries import library_path
from tilery._tools.bench.ggml import find_libraries
from tilery._tools.bench.gguf_blocks import random_blocks

Q4_K = gguf.GGMLQuantizationType.Q4_K
TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 1, np.dtype(np.int32): 26}

library = ctypes.CDLL(str(find_libraries() / "libggml.so"))
rng = np.random.default_rng(0)


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("without_data", c_bool))


def call(name, *arguments):
    function = getattr(library, f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


assert call("backend_load", bytes(library_path("tilery_ggml")))
device = call("backend_dev_by_type", 0)
backend = call("backend_dev_init", device, None)
registry = call("backend_dev_backend_reg", device)
address = call("backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
listed = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value)(device)
ours = next(
    kind
    for kind in (c_void_p(listed[i]) for i in range(8))
    if ctypes.string_at(call("backend_buft_name", kind)) == b"TILERY"
)


def new_context():
    return call("init", Options(1 << 20, None, True))


def copy(direction, tensor, array):
    size = c_size_t(array.nbytes)
    call(f"backend_tensor_{direction}", tensor, c_void_p(array.ctypes.data), c_size_t(0), size)
    return array


def tensor_of(array):
    """Bytes are blocks of Q4_K, and go in the plug-in's buffer."""
    context, shape = new_context(), [*array.shape[::-1], 1, 1, 1][:4]
    is_weight = array.dtype == np.uint8
    shape[0] = shape[0] // 144 * 256 if is_weight else shape[0]
    kind = int(Q4_K) if is_weight else TYPES[array.dtype]
    tensor = call("new_tensor_4d", context, kind, *map(c_int64, shape))
    place = ours if is_weight else call("backend_cpu_buffer_type")
    call("backend_alloc_ctx_tensors_from_buft", context, place)
    copy("set", tensor, np.ascontiguousarray(array))
    return tensor


def compute(operator, shape, *arguments):
    context = new_context()
    inputs = (tensor_of(a) if isinstance(a, np.ndarray) else a for a in arguments)
    node, graph = call(operator, context, *inputs), call("new_graph", context)
    call("build_forward_expand", graph, node)
    call("backend_alloc_ctx_tensors", context, backend)
    assert ctypes.c_int(call("backend_graph_compute", backend, graph).value or 0).value == 0
    return copy("get", node, np.empty(shape, np.float32))


def assert_near(found, expected):
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def packed_weights_serve_ggmls_own_operators_too():
    blocks = random_blocks(rng, "Q4_K", (40, 512))
    weight, values = tensor_of(blocks), gguf.dequantize(blocks, Q4_K)
    x = rng.standard_normal((2, 3, 512), np.float32)
    assert_near(compute("mul_mat", (2, 3, 40), weight, x), x @ values.T)
    assert_allclose(
        compute("get_rows", (2, 512), weight, np.int32([7, 39])), values[[7, 39]], 0, 1e-6
    )
    assert_array_equal(copy("get", tensor_of(blocks), np.empty_like(blocks)), blocks)

    copy("set", weight, blocks[20:])  # Only the first half.
    assert_near(compute("mul_mat", (2, 3, 40), weight, x), x @ np.tile(values[20:], (2, 1)).T)
    blocks[39, 1] = 0x7E  # A scale of NaN, which cannot be packed.
    assert_near(compute("mul_mat", (2, 3, 40), blocks, x)[..., :39], x @ values[:39].T)


def experts_take_a_row_for_each_token_or_each_slot():
    blocks = random_blocks(rng, "Q4_K", (5, 24, 256))
    ids = rng.random((400, 5)).argsort(1)[:, :3].astype(np.int32)
    for rows in (1, 3):
        x = rng.standard_normal((400, rows, 256), np.float32)
        expected = (gguf.dequantize(blocks, Q4_K)[ids] * x[:, :, None]).sum(-1)
        assert_near(compute("mul_mat_id", (400, 3, 24), blocks, x, ids), expected)


def attention_error(mask, cells=None):
    """ggml's own decode rounds to float16, and is off by about 1e-3."""
    streams, _, tokens, keys = mask.shape
    q = rng.standard_normal((streams, 6, tokens, 64), np.float32)
    k, v = rng.standard_normal((2, streams if cells is None else 1, 2, keys, 64)).astype(np.float16)
    terms = c_float(0.2), c_float(0), c_float(0)
    shape = streams, tokens, 6, 64
    if cells is None:
        found = compute("flash_attn_ext", shape, q, k, v, mask, *terms)
    else:
        found = compute("flash_attn_ext_rows", shape, q, k, v, mask, cells, *terms)
        k, v = (cache[0][:, cells].swapaxes(0, 1) for cache in (k, v))
    k, v = (cache.astype(np.float64).repeat(3, 1) for cache in (k, v))
    weights = np.exp(0.2 * q @ k.swapaxes(2, 3) + mask)
    expected = weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return np.abs(found - expected.swapaxes(1, 2)).max()


def attention_follows_any_mask():
    token, key = np.ogrid[:20, :256]
    for visible in [
        key <= token + 100,
        (key <= token + 100) & (key > token + 70),
        (key >= 30) & (key < 90) & (token >= 0),
        (key % 4 == token // 5) & (key < 8 * token),
        rng.random((20, 256)) < 0.1,
    ]:
        mask = np.where([[visible], [visible[::-1]]], 0, -np.inf).astype(np.float16)
        assert attention_error(mask) < 1e-5
        assert attention_error(mask[:1, :, -1:]) < 1e-5
    if hasattr(library, "ggml_flash_attn_ext_rows"):
        cells = rng.random((2, 256)).argsort(1).astype(np.int32)
        cells[(mask[:, 0] != 0).all(1)] = -1
        assert attention_error(mask, cells) < 1e-5
    mask[1, 0, 3] = rng.standard_normal(256)  # With a bias, it stays ggml's.
    assert attention_error(mask) < 1e-2


packed_weights_serve_ggmls_own_operators_too()
experts_take_a_row_for_each_token_or_each_slot()
attention_follows_any_mask()

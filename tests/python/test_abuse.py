"""Vast tensors, endless calls, forks, threads and strange layouts: each is right, or refused."""

import contextlib
import mmap
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilery

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def integers(low, high, shape, dtype=np.int32):
    return RNG.integers(low, high, shape, dtype)


VOXELS = np.argwhere(RNG.random((1, 8, 8, 8)) < 0.5).astype(np.int32, order="C")
MAP = tilery.sparse_map(VOXELS, 8, 3, submanifold=True)
EXACT = tilery.lut_pack(
    integers(0, 4, (256, 256), np.uint8),
    integers(-9, 9, (1, 1, 4), np.int8),
    bits=2,
    group=(256, 256),
)
SCALED = tilery.lut_quantize(floats(256, 256), bits=4)
PRODUCT = {"m": 40, "n": 256, "k": 256}

# Each operator's arguments, and its planner's. They are large enough for two threads.
CALLS = {
    "attention": (
        {"q": floats(70, 4, 32), "k": floats(70, 2, 32), "v": floats(70, 2, 32)},
        {"q_lens": [70], "kv_lens": [70], "q_heads": 4, "kv_heads": 2, "head_dim": 32}
        | {"dtype": "float32"},
    ),
    "lut_matmul": (
        {"x": integers(-99, 99, (40, 256), np.int8), "weights": EXACT, "bias": integers(0, 9, 256)},
        PRODUCT | {"bits": 2, "group": EXACT.group},
    ),
    "lut_linear": (
        {"x": floats(40, 256), "weights": SCALED, "bias": floats(256)},
        PRODUCT | {"bits": 4, "group": SCALED.group},
    ),
    "sparse_conv3d": (
        {"features": floats(len(VOXELS), 16), "weight": floats(32, 3, 3, 3, 16), "sparse_map": MAP},
        {"sparse_map": MAP, "in_channels": 16, "out_channels": 32},
    ),
    "dispatch_layout": (
        {"topk_idx": integers(-1, 16, (5000, 8)), "num_experts": 16, "num_ranks": 4},
        {"num_tokens": 5000, "num_topk": 8, "num_experts": 16, "num_ranks": 4},
    ),
    "feeds_repeat": (
        {"feeds": floats(100, 200), "repeats": integers(0, 5, 100), "output_size": 400},
        {"rows": 100, "row_elements": 200, "output_size": 400},
    ),
}
each_operator = pytest.mark.parametrize("op", CALLS)


def result_bytes(op, **changes):
    results = getattr(tilery, op)(**CALLS[op][0] | changes)
    return b"".join(r.tobytes() for r in (results if isinstance(results, tuple) else [results]))


def arrays_of(op):
    return {name: a for name, a in CALLS[op][0].items() if isinstance(a, np.ndarray)}


def at_odd_address(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


# How to lay an input out, and the words of the one refusal that may meet it.
LAYOUTS = {
    "read-only": (lambda a: as_strided(a, writeable=False), None),
    "rows reversed": (lambda a: a[::-1], "stride"),
    "last axis reversed": (lambda a: a[..., ::-1], "stride"),
    "transposed": (np.asfortranarray, "stride"),
    "one row, broadcast": (lambda a: np.broadcast_to(a[:1], a.shape), "stride"),
    "overlapping rows": (lambda a: as_strided(a, strides=(a.itemsize, *a.strides[1:])), "stride"),
    "byte-swapped": (lambda a: a.astype(a.dtype.newbyteorder()), "byte-swapped"),
    "at an odd address": (at_odd_address, "align"),
}


@each_operator
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_in_a_strange_layout_is_right_or_refused(op, layout):
    arrange, words = LAYOUTS[layout]
    for name, array in arrays_of(op).items():
        strange = arrange(array)
        try:
            found = result_bytes(op, **{name: strange})
        except tilery.Error as error:
            found = error
        if isinstance(found, tilery.Error):
            assert words is not None
            assert words in str(found)
        else:
            assert found == result_bytes(op, **{name: np.array(strange, array.dtype, order="C")})


@pytest.mark.parametrize("op", ["attention", "lut_matmul", "lut_linear", "sparse_conv3d"])
def test_an_output_with_its_rows_reversed_is_right(op):
    expected = getattr(tilery, op)(**CALLS[op][0])
    assert result_bytes(op, out=np.empty_like(expected)[::-1]) == expected.tobytes()


@pytest.mark.parametrize("op", [op for op in CALLS if op != "dispatch_layout"])
def test_an_output_that_overlaps_any_input_by_one_element_is_refused(op):
    expected = getattr(tilery, op)(**CALLS[op][0])
    for name, array in arrays_of(op).items():
        memory = np.zeros(array.nbytes + expected.nbytes - 4, np.uint8)
        moved = memory[: array.nbytes].view(array.dtype).reshape(array.shape)
        moved[...] = array
        out = memory[-expected.nbytes :].view(expected.dtype).reshape(expected.shape)
        with pytest.raises(tilery.Error, match="overlaps"):
            result_bytes(op, **{name: moved}, out=out)


@each_operator
def test_eight_python_threads_share_one_plan(op):
    tilery.set_num_threads(2)
    plan = getattr(tilery, f"plan_{op}")(**CALLS[op][1])
    assert {tile["core"] for tile in plan.to_dict()["tiles"]} == {0, 1}
    name, first = next(iter(arrays_of(op).items()))
    inputs = [{name: np.roll(first, shift, 0)} for shift in range(8)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda own: result_bytes(op, **own, plan=plan), inputs * 8))
    assert found == [result_bytes(op, **own) for own in inputs] * 8


def spread(array):
    """The same values, with the last row more than 2^32 elements from the first.

    Only the pages that are touched take memory.
    """
    stride = (2**32 // (len(array) - 1) + 1) * array.itemsize
    no_reserve = 0x4000
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
    memory = mmap.mmap(-1, stride * (len(array) - 1) + array[0].nbytes, flags)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    wide = np.ndarray(array.shape, array.dtype, memory, strides=(stride, *array.strides[1:]))
    wide[...] = array
    return wide


@each_operator
@pytest.mark.usefixtures("isa")
def test_offsets_past_32_bits(op):
    changes = {name: spread(array) for name, array in arrays_of(op).items() if array.ndim > 1}
    if op not in ("dispatch_layout", "feeds_repeat"):  # Their outputs must be dense.
        changes["out"] = spread(np.zeros_like(getattr(tilery, op)(**CALLS[op][0])))
    assert result_bytes(op, **changes) == result_bytes(op)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("queries", [1, 40])
def test_a_cache_of_more_than_2_to_the_32_elements(queries):
    q, pages = floats(queries, 2, 64).astype(np.float16), floats(3, 16, 2, 64).astype(np.float16)
    vast = np.ndarray((2**21 + 1, 16, 2, 64), np.float16, spread(pages[:2]).base)
    ids = np.array([[2**21, 2**20, 5]], np.int32)
    vast[ids[0]] = pages
    assert_array_equal(
        tilery.attention(q, vast, vast, page_table=ids),
        tilery.attention(q, pages, pages, page_table=np.array([[0, 1, 2]])),
    )


def vast(array, rows):
    return np.broadcast_to(array[:1], (rows, *array.shape[1:]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: tilery.attention(*[vast(floats(1, 2**10, 2**8), 2**30)] * 3),
        lambda: tilery.lut_quantize(vast(floats(1, 2**20), 2**30), bits=4),
        lambda: tilery.dispatch_layout(vast(VOXELS[:, :1], 2**30), 2**20, 2**20),
        lambda: tilery.sparse_conv3d_pairs(vast(VOXELS, 2**30), 31, (1, 9, 9, 9), 1, 0),
    ],
)
def test_what_no_machine_could_allocate_is_an_error(call):
    with pytest.raises(tilery.Error, match="cannot allocate"):
        call()


def run_alone(function):
    """Runs one of this file's functions in a new process, and returns what it prints."""
    code = f"import test_abuse; test_abuse.{function.__name__}()"
    return subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, text=True
    )


def exceed_the_address_space():
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
    with pytest.raises(tilery.Error, match="cannot allocate"):
        tilery.dispatch_slots([[0]], 1, alignment=2**30)
    print(tilery.dispatch_slots([[0]], 1).counts.tolist())


def test_running_out_of_memory_is_an_error_and_the_next_call_works():
    assert run_alone(exceed_the_address_space) == "[1]\n"


def fork_after_pytorch():
    import torch

    torch.set_num_threads(2)
    tilery.set_num_threads(2)
    torch.ones(2**20).exp().sum()
    expected = [result_bytes(op) for op in CALLS]
    torch.ones(2**20).exp().sum()
    if os.fork() == 0:
        signal.alarm(600)  # Only so that a hang would end.
        os._exit(40 + ([result_bytes(op) for op in CALLS] == expected))
    print(os.waitstatus_to_exitcode(os.wait()[1]), [result_bytes(op) for op in CALLS] == expected)


def test_a_child_forked_after_pytorch_has_run_works():
    assert run_alone(fork_after_pytorch) == "41 True\n"


def test_a_child_works_though_its_parent_only_imported_tilery():
    code = """if True:
        import os, signal, torch, tilery
        torch.set_num_threads(2)
        torch.ones(2**20).exp().sum()
        if os.fork() == 0:
            signal.alarm(600)  # Only so that a hang would end.
            import numpy
            tilery.set_num_threads(2)
            out = tilery.feeds_repeat(numpy.ones((9, 2**16)), [2] * 9, 18)
            os._exit(40 + int(out.all()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "41\n"


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def make_many_calls():
    row, ids, bytes_ = floats(1, 1, 8), VOXELS[:2], integers(0, 2, (2, 8), np.uint8)
    tables, weight = integers(0, 9, (1, 1, 2), np.int8), floats(1, 1, 1, 1, 8)

    def ten_calls():
        plan = tilery.plan_feeds_repeat(rows=1, row_elements=8, output_size=2)
        tilery.check(plan)
        tilery.feeds_repeat(row, [2], 2, plan=plan)
        tilery.attention(row, row, row, return_lse=True)
        tilery.lut_matmul(
            bytes_.view(np.int8), tilery.lut_pack(bytes_, tables, bits=1, group=(2, 8))
        )
        tilery.sparse_conv3d(row[0], weight, tilery.sparse_map(ids[:1], 8, 1))
        tilery.dispatch_layout(ids, 8, 2)
        with contextlib.suppress(tilery.Error):
            tilery.feeds_repeat(row, [3], 2)

    sizes = []
    for rounds in (1000, 10_000):
        for _ in range(rounds):
            ten_calls()
        sizes.append(resident_bytes())
    print(sizes[1] - sizes[0])


def test_memory_stays_flat_over_100_000_calls():
    # The smallest allocation, lost by one of the ten calls, would add 32 bytes a round.
    assert int(run_alone(make_many_calls)) < 16 * 10_000

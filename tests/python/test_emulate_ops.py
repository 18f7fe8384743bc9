"""The operators of cann/ops, under emulation: against the CPU's, and against the vectors."""

import json
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilery
from emulate_support import CANN, CHIP, kinds, needs_runner, run
from tilery import ascend
from tilery._tools.emulate.chips import find_chip
from tilery._tools.emulate.emulator import Emulator
from tilery._tools.emulate.errors import BuildError
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.tensors import Case

pytestmark = needs_runner

OPS = ["attention", "lut_matmul", "sparse_conv3d", "dispatch_layout", "feeds_repeat"]
SETTINGS = [(chip, auto_sync) for chip in (CHIP, "Ascend950PR_950z") for auto_sync in (True, False)]
each_setting = pytest.mark.parametrize(("chip", "auto_sync"), SETTINGS)


def outputs_of(op, chip, auto_sync, inputs, attrs):
    emulation = run(
        f"ops/{op}", chip=chip, settings={"auto_sync": auto_sync}, inputs=inputs, attrs=attrs
    )
    assert (emulation.findings, emulation.advice) == ([], [])
    return emulation.outputs


def size(rng, most):
    """Even in the logarithm, since small sizes hold most of the edges."""
    return int((most + 1) ** rng.random())


@each_setting
@pytest.mark.parametrize("op", ["feeds_repeat", "feeds_repeat_balanced"])
def test_feeds_repeat_equals_the_cpus(op, chip, auto_sync, rng):
    dtype, count_dtype = (np.float32, np.int32) if auto_sync else (ml_dtypes.bfloat16, np.int64)
    # The last rows take more turns than the queue has copies.
    for rows, width in [*((size(rng, 300), size(rng, 300)) for _ in range(10)), (2, 150_001)]:
        feeds = rng.standard_normal((rows, width)).astype(dtype)
        counts = rng.integers(0, 1 + size(rng, 60 if width < 1000 else 3), rows).astype(count_dtype)
        height = int(counts.sum()) + size(rng, 9) - 1
        inputs = {"feeds": feeds, "feeds_repeat_times": counts}
        y = outputs_of(op, chip, auto_sync, inputs, {"output_feeds_size": height})["y"]
        assert y.tobytes() == tilery.feeds_repeat(feeds, counts, height).tobytes(), (rows, width)


@pytest.mark.parametrize(("height", "width"), [(50, 1001), (5000, 3), (2, 9)])
def test_the_balanced_kernel_writes_the_tiles_of_tilerys_plan(height, width):
    inputs = {
        "feeds": np.ones((2, width), np.float32),
        "feeds_repeat_times": np.int32([height - 1, 0]),
    }
    emulation = run("ops/feeds_repeat_balanced", inputs=inputs, attrs={"output_feeds_size": height})
    planned, written = np.full((2, height, width), -1)
    plan = tilery.plan_feeds_repeat(
        rows=2, row_elements=width, output_size=height, dtype="float32", target=CHIP
    )
    for tile in plan.to_dict()["tiles"]:
        planned[tuple(map(slice, tile["begin"], tile["end"]))] = tile["core"]
    for span in emulation.written["y"]:
        written.flat[span["begin"] : span["end"]] = span["block"]
    np.testing.assert_array_equal(written, planned)


@pytest.mark.parametrize("op", ["feeds_repeat", "feeds_repeat_balanced"])
@pytest.mark.parametrize("counts", [[2, 9], [-1, 2]])
def test_bad_counts_fail_an_assertion_and_write_nothing_outside(op, counts):
    inputs = {"feeds": np.ones((2, 8), np.float32), "feeds_repeat_times": np.int32(counts)}
    assert kinds(run(f"ops/{op}", inputs=inputs, attrs={"output_feeds_size": 4})) == {"invalid"}


@each_setting
def test_dispatch_layout_equals_the_cpus(chip, auto_sync, rng):
    for tokens in [0, *(size(rng, 1000) for _ in range(10))]:
        ranks, choices = size(rng, 16), size(rng, 16)
        experts = ranks * size(rng, 24)
        ids = rng.integers(-1, experts, (tokens, choices))
        attrs = {
            "num_tokens": tokens,
            "num_ranks": ranks,
            "num_experts": experts,
            "num_topk": choices,
        }
        outputs = outputs_of("dispatch_layout", chip, auto_sync, {"topk_idx": ids}, attrs)
        for got, wanted in zip(
            outputs.values(), tilery.dispatch_layout(ids, experts, ranks), strict=True
        ):
            np.testing.assert_array_equal(got, wanted, str(attrs))


@each_setting
def test_the_index_stage_equals_the_cpus(chip, auto_sync, rng):
    # On the small chip, the last case has several tiles on each block.
    for voxels, kernel in [
        *((size(rng, 500), rng.integers(1, 4, 3)) for _ in range(8)),
        (800, [5, 5, 5]),
    ]:
        indices = rng.integers(0, [2, 9, 30, 30], (voxels, 4)).astype(np.int32)
        attrs = {
            "kernel_size": list(map(int, kernel)),
            "out_spatial_shape": [2, 5, 20, 30],
            "stride": rng.integers(1, 4, 3).tolist(),
            "padding": rng.integers(0, 3, 3).tolist(),
        }
        outputs = outputs_of("sparse_conv3d", chip, auto_sync, {"indices": indices}, attrs)
        for got, wanted in zip(
            outputs.values(), tilery.sparse_conv3d_pairs(indices, **attrs), strict=True
        ):
            np.testing.assert_array_equal(got, wanted, str(attrs))


def attention_case(p):
    keys = [p["num_blocks"], p["block_size"]] if p["block_size"] else [p["batch"], p["kv_seqlen"]]
    shapes = dict.fromkeys("kv", (*keys, p["kv_heads"], p["head_dim"]))
    shapes["q"] = [p["batch"], p["q_seqlen"], p["q_heads"], p["head_dim"]]
    if p["block_size"]:
        shapes["page_table"] = [p["batch"], p["max_blocks_per_batch"]]
    lengths = {key: p[key] for key in ("q_lens", "kv_lens") if p[key] is not None}
    return Case(lengths, shapes, attrs={key: p[key] for key in ("mask_type", "scale", "kv_seqlen")})


def case_of(op, p):
    """A vector's problem, as tensors and attributes."""
    if op == "attention":
        return attention_case(p)
    if op == "lut_matmul":
        tensors = {name: each for name, each in p.items() if isinstance(each, dict) and name != "y"}
        shapes, dtypes = (
            {n: each[key] for n, each in tensors.items()} for key in ("shape", "dtype")
        )
        attrs = {key: value for key, value in p.items() if not isinstance(value, dict | None)}
        return Case({}, shapes, dtypes, attrs | {"out_dtype": p["y"]["dtype"]})
    named = {key.replace("repeat_times", "feeds_repeat_times"): value for key, value in p.items()}
    attrs = {
        k: v
        for k, v in p.items()
        if k == "out_spatial_shape" or not k.endswith(("shape", "dtype", "dtypes"))
    }
    shapes, dtypes = (
        {k.removesuffix(end): v for k, v in named.items() if k.endswith(end) and k not in attrs}
        for end in ("_shape", "_dtype")
    )
    outputs = ("num_tokens_per_rank", "num_tokens_per_expert", "is_token_in_rank")
    dtypes |= zip(outputs, p.get("output_dtypes", ()), strict=False)
    return Case({}, shapes, dtypes, attrs)


@cache
def host_of(op, numbers):
    emulator = Emulator(CANN / "ops" / op, find_chip({"name": CHIP} | dict(numbers)), Settings())
    emulator.kernel = None  # Some problems take gigabytes.
    return emulator


def tile(op, vector, names_fields=False):
    numbers = tuple(pair for pair in vector["target"].items() if pair[0] != "soc")
    return host_of(op, numbers).run(case_of(op, vector["problem"]), names_fields=names_fields)


def sound_vectors(op, source, request):
    own = Path(__file__).parents[1] / "files/ascend_vectors.jsonl"
    path = own if source == "own" else request.getfixturevalue("shared") / f"vectors/{op}.jsonl"
    vectors = [{"op": op} | json.loads(line) for line in path.read_text().splitlines()]
    return [v for v in vectors if v["op"] == op and not v["defect"]]


@pytest.mark.parametrize("source", ["own", "shared"])
@pytest.mark.parametrize("op", OPS)
def test_the_tiling_functions_give_the_records_of_the_vectors(op, source, request):
    vectors = [v for v in sound_vectors(op, source, request) if v["ok"]]
    assert vectors
    for vector in vectors:
        got = tile(op, vector)
        fields = ascend.decode(op, got.tiling_data).fields
        found = {
            "block_dim": got.block_dim,
            "tiling_key": got.tiling_key,
            "tiling": fields,
            **fields,
        }
        found |= dict.fromkeys(("workspace", "workspace_bytes"), got.workspace_bytes)
        expected = {
            k: v for k, v in vector["expect"].items() if k not in ("tiling_key_parts", "schedule")
        }
        assert {key: found[key] for key in expected} == expected, vector["name"]
        assert got.ok


@pytest.mark.parametrize("op", OPS)
def test_the_fields_have_the_vendors_names(op, request):
    got = tile(op, next(v for v in sound_vectors(op, "own", request) if v["ok"]), True)
    named = {name: value for name, value in got.fields.items() if not name.startswith("mc2")}
    assert named == ascend.decode(op, got.tiling_data).fields


@pytest.mark.parametrize("op", ["dispatch_layout", "lut_matmul"])
def test_what_the_vectors_refuse_is_refused(op, request):
    vectors = [v for v in sound_vectors(op, "shared", request) if not v["ok"]]
    assert vectors
    for vector in vectors:
        # A case cannot ask for a format that the definition does not declare.
        if vector["problem"].get("x2", {}).get("format") == "ND":
            continue
        with pytest.raises(tilery.Error) as refusal:
            tile(op, vector)
        assert not isinstance(refusal.value, BuildError), vector["name"]


def test_a_refusal_of_tilerys_reaches_the_caller_with_its_reason():
    shapes = {"feeds": [100, 8], "feeds_repeat_times": [99]}
    with pytest.raises(tilery.Error, match=r"refuses this case: .*repeat_times_shape is \[99\]"):
        run("ops/feeds_repeat", shapes=shapes, attrs={"output_feeds_size": 4})

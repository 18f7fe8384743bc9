"""A plan names the kernel that runs, on every target."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery import _core

ATTENTION = {"q_lens": [1], "kv_lens": [900], "q_heads": 8, "kv_heads": 2, "head_dim": 128}
PRODUCT = {"m": 1, "n": 128, "k": 256, "bits": 4, "group": (128, 128)}


def named(plan):
    stored = plan.to_dict()
    return [stored["kernel"], *stored["other_kernels"]]


def shared_bytes(plan):
    buffers = plan.to_dict()["buffers"]
    return sum(b["bytes"] * b["copies"] for b in buffers if b["memory"] == "shared")


def cpu(isa):
    return {"name": "host", "isa": isa}


@pytest.mark.parametrize(
    ("options", "kernels"),
    [
        ({"target": cpu("avx2")}, ["avx2.decode4", "avx2.integer4"]),
        ({"target": cpu("avx2"), "cache_dtype": "bfloat16"}, ["avx2.decode4"]),
        ({"target": cpu("neondot"), "cache_dtype": "int8"}, ["neon.widened4"]),
        ({"target": cpu("avx512bf16"), "q_lens": [99]}, ["avx512bf16.prefill"]),
        ({"target": cpu("avx512bf16"), "q_lens": [99], "dtype": "float16"}, ["avx512.prefill"]),
        ({"target": "H100"}, ["sm80.decode128", "sm80.by_rows"]),
        ({"target": "H100", "q_lens": [99], "head_dim": 72}, ["sm80.prefill128", "sm80.by_rows"]),
        ({"target": "H100", "dtype": "float32"}, ["sm80.by_rows"]),
        ({"target": "H100", "cache_dtype": "int8"}, ["sm80.by_rows"]),
        ({"target": "H100", "head_dim": 576, "value_dim": 512}, ["sm80.by_rows"]),
        ({"target": "H100", "head_dim": 100}, ["sm80.by_rows"]),
        ({"target": "Ascend910B1"}, ["ascend.blocks"]),
    ],
)
def test_an_attention_plan_names_its_kernels(options, kernels):
    plan = tilery.plan_attention(**ATTENTION | options)
    assert named(plan) == kernels
    assert tilery.check(plan) == []
    assert named(pickle.loads(pickle.dumps(plan))) == kernels


def test_a_gpus_buffers_are_those_of_the_kernel_that_needs_most():
    def plan(q_lens, **options):
        lengths = {"q_lens": q_lens, "kv_lens": [900] * len(q_lens)}
        return tilery.plan_attention(**ATTENTION | lengths | options, target="H100")

    alone = [shared_bytes(plan([1])), shared_bytes(plan([500]))]
    assert alone[0] != alone[1]
    assert shared_bytes(plan([500, 1])) == max(alone)
    assert named(plan([500, 1])) == ["sm80.prefill128", "sm80.decode128", "sm80.by_rows"]
    by_rows = plan([1], dtype="float32")
    assert shared_bytes(by_rows) == 32 * 16  # An address and a weight for each lane.
    assert not by_rows.to_dict()["merged"]


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"target": cpu("avx2")}, "avx2.halves_direct"),
        ({"target": cpu("avx2"), "table_range": (-64, 64)}, "avx2.bytes_direct"),
        ({"target": cpu("avx2"), "table_range": (-8, 7), "m": 9}, "avx2.narrow_slabs"),
        ({"target": cpu("avx512bf16"), "m": 8}, "avx512vnni.direct"),
        ({"target": cpu("avx512bf16") | {"core_family": "zen"}, "m": 9}, "avx512vnni.direct_zen"),
        ({"target": cpu("avx512vnni") | {"core_family": "icelake"}, "m": 9}, "avx512vnni.slabs"),
        ({"target": cpu("avxvnni"), "m": 8}, "avxvnni.direct"),
        ({"target": cpu("avxvnni"), "m": 9}, "avxvnni.slabs"),
        ({"target": cpu("avx512bf16"), "group": (3, 5)}, "avx512vnni.slabs"),
        ({"target": {"name": "host", "features": ["asimd", "asimddp"]}}, "neondot.direct"),
        ({"target": "A100"}, "sm80.dp4a"),
        ({"target": "A100", "m": 512, "n": 4096}, "sm80.mma128"),
    ],
)
def test_a_matmuls_plan_names_its_kernel_and_has_only_its_buffers(options, kernel):
    plan = tilery.plan_lut_matmul(**PRODUCT | options).to_dict()
    assert plan["kernel"] == kernel
    assert ("decoded weights" in [b["name"] for b in plan["buffers"]]) == kernel.endswith("slabs")


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_plan_for_any_tables_runs_the_same_kernel_as_no_plan(isa, bits):
    weight, x = np.random.default_rng(0).standard_normal((2, 128, 256), np.float32)
    weights = tilery.lut_quantize(weight, bits=bits, group_size=128)
    sizes = PRODUCT | {"m": 128, "bits": bits}
    exact = tilery.plan_lut_linear(**sizes, table_range=weights.table_range)
    results = []
    for plan in (None, exact, tilery.plan_lut_linear(**sizes)):

        def call(plan=plan):
            results.append(tilery.lut_linear(x, weights, plan=plan))

        assert _core.kernels_run_by(call) == named(exact)[:1]
        assert np.array_equal(results[-1], results[0])


def test_a_plan_is_refused_what_it_was_not_made_for():
    weights = tilery.lut_quantize(np.eye(128, 256, dtype=np.float32), bits=4, group_size=128)
    narrow = tilery.plan_lut_linear(**PRODUCT, table_range=(-8, 7))
    with pytest.raises(tilery.Error, match="made for tables from -8 to 7"):
        tilery.lut_linear(np.ones(256, np.float32), weights, plan=narrow)
    q, k = np.ones((1, 8, 128), np.float32), np.ones((900, 2, 128), np.float32)
    plan = tilery.plan_attention(**ATTENTION, dtype="float32", cache_dtype="int8")
    with pytest.raises(tilery.Error, match="made for cache_dtype = int8"):
        tilery.attention(q, k, k, plan=plan)


def test_a_kernel_of_another_cpu_is_refused_by_name():
    other = "avx2" if "neon" in _core.supported_isas() else "neon"
    plan = tilery.plan_feeds_repeat(rows=1, row_elements=2, output_size=3, target=cpu(other))
    with pytest.raises(tilery.Error, match=f"kernel is {other}.copy, but this CPU lacks {other}"):
        tilery.feeds_repeat(np.ones((1, 2), np.float32), [3], 3, plan=plan)


def test_a_cpu_that_names_no_instruction_set_has_this_ones():
    own = {"kind": "cpu", "cores": 3, "l1_bytes": 1 << 15, "l2_bytes": 1 << 20}
    assert named(tilery.plan_lut_matmul(**PRODUCT, target=own)) == named(
        tilery.plan_lut_matmul(**PRODUCT)
    )
    with pytest.raises(tilery.Error, match="isa is 'avx3', but must be portable, avx2"):
        tilery.plan_lut_matmul(**PRODUCT, target=own | {"isa": "avx3"})
    with pytest.raises(tilery.Error, match="features hold 'avx3'"):
        tilery.plan_lut_matmul(**PRODUCT, target=own | {"features": ["avx3"]})


@pytest.mark.parametrize(("family", "method"), [("zen", "stream"), ("skylake", "copy")])
def test_the_core_family_decides_how_a_large_output_is_written(family, method):
    target = cpu("avx512") | {"core_family": family}
    plan = tilery.plan_feeds_repeat(rows=1, row_elements=1024, output_size=1 << 20, target=target)
    assert named(plan) == [f"avx512.{method}"]


def test_this_cpus_features_are_those_that_linux_lists():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    runnable = {name.split(".")[0] for name in _core.runnable_kernels()["lut_matmul"]}
    assert ("avx512vnni" in runnable) == ("avx512_vnni" in listed)
    assert ("avxvnni" in runnable) == ("avx_vnni" in listed)
    assert ("avx2" in runnable) == ({"avx2", "fma", "f16c", "bmi2"} <= listed)
    assert set(_core.targets()[0].get("features", ())) <= listed


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"kernel": [3, 3]},
        {"kernel": "mine"},
        {"kernels": 2},
        {"blocks": 5},
        {"workspace": "mine"},
    ],
)
def test_an_authors_plan_may_use_such_keys_in_its_own_way(own):
    tiles = [{"core": 0, "begin": [0], "end": [4]}]
    plan = {"op": "custom", "target": "Ascend910B1", "extent": [4], "tiles": tiles}
    assert tilery.check(plan | own) == []


def test_an_empty_problem_is_sound_on_a_cpu_with_no_caches():
    empty = ATTENTION | {"q_lens": [0], "kv_lens": [0]}
    assert tilery.check(tilery.plan_attention(**empty, target={"kind": "cpu", "cores": 4})) == []


def test_the_commands_show_the_kernel(cli):
    kernel = named(tilery.plan_lut_matmul(**PRODUCT))[0]
    plan = ["plan", "lut_matmul", "--m=1", "--n=128", "--k=256", "--bits=4", "--group=128,128"]
    assert kernel in cli(*plan).out
    assert cli(*plan, "--json").json()["kernel"] == kernel
    assert kernel in cli("targets").out
    listed = cli("targets", "--json").json()["operator_kernels"]
    assert kernel in listed["lut_matmul"]
    [result] = cli("bench", "feeds_repeat", "--only=256", "--turns=1", "--json").json()["results"]
    assert result["kernel"] in listed["feeds_repeat"]

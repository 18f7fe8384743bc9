"""tilery's own plans for Ascend chips, their replay, and targets from files."""

import json

import numpy as np
import pytest

import tilery
from tilery import _core, ascend
from tilery._tools.show.review import Review

CHIP = "Ascend950PR_9589"

# Heads, queries, keys, and the vendor rule's busiest core.
BATCHES = [
    (32, [4096], [4096], 528),
    (28, [2048], [2048], 125),
    (8, [1024], [1024], 11),
    (4, [2048], [2048], 25),
    (40, [256], [16384], 383),
    (8, [1], [32768], 256),
    (32, [1], [32768], 256),
    (40, [1], [32768], 512),
    (32, [1] * 16, list(range(512, 8193, 512)), 576),
    (8, [1] * 16, [32768] + [1024] * 15, 256),
    (32, [2048] + [1] * 15, [2048, *range(1024, 8193, 512)], 712),
    (8, [512] + [1] * 7, [512, 32768] + [2048] * 6, 256),
]


def block_loads(plan):
    """Counts the 128 x 128 blocks that hold a visible key, without the plan's own costs."""
    loads = np.zeros(plan["cores"], int)
    for tile in plan["tiles"]:
        (request, head, query, key), (_, end_head, end_query, end_key) = tile["begin"], tile["end"]
        ahead = plan["problem"]["kv_lens"][request] - plan["problem"]["q_lens"][request]
        for first in range(query // 128 * 128, end_query, 128):
            last_key = min(min(first + 128, end_query) + ahead, end_key)
            loads[tile["core"]] += (end_head - head) * max(-(-last_key // 128) - key // 128, 0)
    return loads


def test_attention_is_balanced_where_the_vendor_rule_is_not():
    ratios = []
    for heads, q_lens, kv_lens, vendors_busiest in BATCHES:
        problem = {"q_lens": q_lens, "kv_lens": kv_lens, "q_heads": heads, "kv_heads": heads}
        ours = tilery.plan_attention(**problem, head_dim=128, causal=True, target=CHIP).to_dict()
        call = ("attention", problem | {"mask_type": 2}, CHIP)
        theirs = block_loads(ascend.expand(*call, ascend.tiling(*call)))
        assert theirs.max() == vendors_busiest
        assert tilery.check(ours) == []
        assert block_loads(ours).tolist() == _core.core_loads(ours)
        assert (ours["merge_bytes"] > 0) == ours["merged"]
        ratios.append(block_loads(ours).max() / theirs.mean())
    assert max(ratios) <= 1.10
    assert np.mean(ratios) <= 1.03


@pytest.mark.parametrize(("m", "n", "k", "cores"), [(256, 256, 1024, 16), (1, 4096, 4096, 14)])
def test_the_matmul_uses_every_core(m, n, k, cores):
    target = {"name": "MC62CM12AA", "cube_cores": cores}
    plan = tilery.plan_lut_matmul(m=m, n=n, k=k, bits=4, group=(256, 128), target=target)
    loads = _core.core_loads(plan.to_dict())
    assert min(loads) > 0
    assert max(loads) <= 1.1 * np.mean(loads)


def test_the_matmul_keeps_whole_blocks_of_columns_when_rows_can_balance_it():
    plan = tilery.plan_lut_matmul(
        m=2304, n=768, k=2048, bits=4, group=(256, 128), target="MC62CM12AA"
    ).to_dict()
    assert {tile["end"][1] - tile["begin"][1] for tile in plan["tiles"]} == {256}
    assert len(set(_core.core_loads(plan))) == 1


def test_repeats_stay_balanced_when_one_row_has_most_of_them(cli):
    sizes = "--rows 48 --row-elements 64 --output-size 100047 --repeats 100000,47x1"
    found = cli(*f"plan feeds_repeat {sizes} --target Ascend910B1 --compare --json".split()).json()
    assert found["figures"]["imbalance"] < 1.01
    assert found["vendor"]["figures"]["imbalance"] > 47


ODD_PLANS = {
    "large heads and more queries than keys": lambda target: tilery.plan_attention(
        q_lens=[300, 1],
        kv_lens=[200, 2000],
        q_heads=4,
        kv_heads=2,
        head_dim=576,
        causal=True,
        target=target,
    ),
    "a window": lambda target: tilery.plan_attention(
        q_lens=[200],
        kv_lens=[900],
        q_heads=1,
        kv_heads=1,
        head_dim=8,
        window=(300, 7),
        target=target,
    ),
    "odd groups": lambda target: tilery.plan_lut_matmul(
        m=40, n=99, k=1100, bits=2, group=(48, 1024), target=target
    ),
    "a large kernel": lambda target: tilery.plan_sparse_conv3d_pairs(
        num_voxels=50, kernel_size=25, target=target
    ),
    "many tokens": lambda target: tilery.plan_dispatch_layout(
        num_tokens=8192, num_topk=8, num_experts=768, num_ranks=384, target=target
    ),
    "many rows": lambda target: tilery.plan_feeds_repeat(
        rows=50_000, row_elements=3, output_size=70_000, target=target
    ),
    "wide rows": lambda target: tilery.plan_feeds_repeat(
        rows=1, row_elements=300_000, output_size=2, target=target
    ),
}


@pytest.mark.parametrize("name", ODD_PLANS)
@pytest.mark.parametrize("target", ["Ascend910B1", "host"])
def test_problems_beyond_the_vendor_rule_plan_and_replay_and_a_lost_tile_shows(name, target):
    plan = ODD_PLANS[name](target).to_dict()
    whole, broken = (Review.of_plan("", plan | {"tiles": plan["tiles"][i:]}) for i in (0, 1))
    whole.run_replay()
    broken.run_replay()
    assert (whole.findings, whole.replay["wrong"]) == ([], 0)
    assert broken.replay["wrong"] > 0


def test_replay_shows_keys_that_are_cut_without_a_merge():
    plan = ODD_PLANS["a window"](CHIP).to_dict()
    racy = Review.of_plan("", plan | {"merged": False})
    racy.run_replay()
    assert {finding.kind for finding in racy.findings} == {"race"}
    assert racy.replay["wrong"] > 0


def target_of(target):
    plan = tilery.plan_feeds_repeat(rows=1, row_elements=1, output_size=1, target=target)
    return plan.to_dict()["target"]


@pytest.mark.parametrize(
    ("name", "cube", "vector", "ub", "l1"),
    [
        ("Ascend910B1", 24, 48, 196352, 524032),
        ("Ascend910B4-1", 20, 40, 196352, 524032),
        ("Ascend910_9372", 20, 40, 196352, 524032),
        ("Ascend910B", 30, 30, 262144, 1048576),
        ("Ascend310P3", 8, 8, 262144, 1048576),
        ("Ascend950DT_95A2", 36, 72, 253952, 524288),
        ("MC62CM12AA", 16, 16, 253952, 1048576),
    ],
)
def test_the_catalogue_gives_what_a_tiling_function_sees(name, cube, vector, ub, l1):
    keys = ("cube_cores", "vector_cores", "ub_bytes", "l1_bytes")
    assert [target_of(name)[key] for key in keys] == [cube, vector, ub, l1]


PLATFORM = """\ufeff[version]
SoC_version = Mine
Short_SoC_version=Ascend910B
a stray line
[VectorCoreSpec]
ub_size=1
[SoCInfo]
#ai_core_cnt=1
ai_core_cnt=24
cube_core_cnt=24
vector_core_cnt=48
core_type_list=CubeCore,VectorCore
memory_size=
l2_size=201326592
[AICoreSpec]
ub_size=
ub_size=196608
ub_size=2
l1_size=524288
l0_a_size=65536
l0_b_size=65536
l0_c_size=131072
"""


def test_a_platform_file_reads_as_the_vendor_reads_it(tmp_path):
    path = tmp_path / "chip.ini"
    path.write_text(PLATFORM, newline="\r\n")
    assert target_of(path) == target_of(str(path)) == target_of("Ascend910B1") | {"name": "Mine"}
    path.write_text(PLATFORM.replace("CubeCore,VectorCore", "AICore").replace("910B", "310P"))
    assert [target_of(path)[key] for key in ("vector_cores", "ub_bytes")] == [24, 196608]
    path.write_text(PLATFORM.replace("524288", "512K"))
    with pytest.raises(tilery.Error, match=r"chip.ini: \[AICoreSpec\] l1_size is '512K'"):
        target_of(path)


def test_a_json_file_gives_a_target(tmp_path):
    path = tmp_path / "chip.json"
    numbers = {"name": "Mine", "cube_cores": 2, "vector_cores": 4, "ub_bytes": 4096}
    path.write_text(json.dumps(numbers))
    assert target_of(path).items() >= numbers.items()
    for change, message in [({"ub_bytes": -1}, "ub has -1 bytes"), ({"ub": 1}, "not a known key")]:
        path.write_text(json.dumps(numbers | change))
        with pytest.raises(tilery.Error, match=f"chip.json: .*{message}"):
            target_of(path)

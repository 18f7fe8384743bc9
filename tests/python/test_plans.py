import json
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery._tools.bench.sparse_conv3d import simulated_scan

HEADS = {"q_heads": 32, "kv_heads": 8, "head_dim": 128}


def custom(**changes):
    tiles = [
        {"core": 0, "begin": [0, 0], "end": [8, 6]},
        {"core": 1, "begin": [8, 0], "end": [16, 6]},
    ]
    plan = {"format": 1, "op": "custom", "target": "Ascend910B1", "cores": 2, "axes": ["m", "k"]}
    return plan | {"extent": [16, 6], "tiles": tiles} | changes


def kinds(plan):
    return [finding.kind for finding in tilery.check(plan)]


def imbalance(plan, cost=lambda tile: tile["cost"]):
    loads = np.zeros(plan["cores"])
    for tile in plan["tiles"]:
        loads[tile["core"]] += cost(tile)
    return loads.max() / loads.mean()


def buffer(memory, size, copies=2):
    return [{"memory": memory, "name": "x", "bytes": size, "copies": copies}]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"extent": [17, 6]}, ["gap"]),
        ({"extent": [15, 6]}, ["out_of_range"]),
        ({"cores": 1}, ["out_of_range", "gap"]),
        ({"tiles": [*custom()["tiles"], custom()["tiles"][0]]}, ["overlap"]),
        ({"align": [16, 1]}, ["misaligned"]),
        ({"align": {"m": 8}}, []),
        ({"reduced": ["m"]}, ["race"]),
        ({"reduced": ["m"], "merged": True}, []),
        ({"reduced": ["k"]}, []),
        ({"buffers": buffer("ub", 196352 // 2)}, []),
        ({"buffers": buffer("ub", 196352 // 2 + 1)}, ["overflow"]),
        ({"buffers": buffer("l0b", 128 * 512 * 2)}, ["overflow"]),
        ({"buffers": buffer("l0b", 128 * 128 * 2)}, []),
        ({"buffers": buffer("ub", 2**62, 8)}, ["overflow"]),
        ({"buffers": buffer("ub", -1)}, ["invalid"]),
        ({"buffers": buffer("l9", 1)}, ["invalid"]),
        ({"cores": 49}, ["invalid"]),
        ({"cores": 4000, "target": "host"}, []),
        ({"extent": [-1, 6]}, ["invalid"]),
        ({"tiles": [{"core": 0, "begin": [16, 6], "end": [0, 0]}]}, ["invalid", "gap"]),
    ],
)
def test_each_kind_of_fault_is_found(changes, expected):
    assert kinds(custom(**changes)) == expected


def test_an_overflow_is_itemised_and_says_what_would_fit():
    target = {"vector_cores": 2, "ub_bytes": 196608}
    (finding,) = tilery.check(custom(target=target, buffers=buffer("ub", 48000 * 4)))
    assert finding.message == (
        "ub holds 196608 bytes, but each core needs 384000: x 2 x 192000; "
        f"at most {24576 * 4} bytes a copy fit for x"
    )


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ([], "must be a tilery.Plan or a dict"),
        (custom(format=2), "format is 2"),
        (custom(op="softmax"), "op is 'softmax'"),
        (custom(target="Ascend1"), "not in the catalogue"),
        (custom(tiles=None), "tiles is missing"),
        (custom(tiles=[{"core": 0, "begin": [0], "end": [1, 1]}]), r"tiles\[0\].begin is \[0\]"),
        (custom(extent=[1] * 9), "number of axes is 9"),
        (custom(reduced=["n"]), "reduced names 'n'"),
        (custom(tiles=[0] * 2_000_001), "at most 2000000"),
    ],
)
def test_what_is_not_a_plan_is_refused(plan, message):
    with pytest.raises(tilery.Error, match=message):
        tilery.check(plan)


def test_a_plans_json_is_checked_against_its_problem():
    plan = tilery.plan_attention(q_lens=[300, 1], kv_lens=[300, 9000], causal=True, **HEADS)
    stored = json.loads(json.dumps(plan.to_dict()))
    assert kinds(plan) == kinds(stored) == []
    assert stored["axes"] == ["request", "head", "query", "key"]
    assert stored["workspace_bytes"] == plan.workspace_bytes
    stored["problem"]["kv_lens"][1] += 1
    assert kinds(stored) == ["gap"]


def test_plan_files_of_format_1_still_open():
    plans = json.loads((Path(__file__).parents[1] / "files/plans_format_1.json").read_text())
    assert len(plans) == 6
    for plan in plans:
        assert kinds(plan) == []
        assert "gap" in kinds(plan | {"tiles": plan["tiles"][1:]})


def test_a_hundred_thousand_tiles_are_checked_and_one_missing_is_found():
    side = 2**40
    tiles = [
        {"core": 0, "begin": [i * side, j * side], "end": [(i + 1) * side, (j + 1) * side]}
        for i in range(400)
        for j in range(250)
    ]
    plan = custom(extent=[400 * side, 250 * side], tiles=tiles)
    assert kinds(plan) == []
    del tiles[54321]
    assert kinds(plan) == ["gap"]


@pytest.mark.parametrize("cores", [2, 8, 64])
@pytest.mark.parametrize(
    ("q_lens", "kv_lens"),
    [([2048], [2048]), ([1], [32768]), ([512] + [1] * 15, [2048] + [100, 30000, 900] * 5)],
)
def test_attention_is_balanced_by_visible_keys(cores, q_lens, kv_lens):
    def visible_pairs(tile):
        (request, head, query, key), (_, end_head, end_query, end_key) = tile["begin"], tile["end"]
        ends = np.arange(query, end_query) + 1 + kv_lens[request] - q_lens[request]
        return (end_head - head) * (ends.clip(key, end_key) - key).sum()

    tilery.set_num_threads(cores)
    plan = tilery.plan_attention(q_lens=q_lens, kv_lens=kv_lens, causal=True, **HEADS).to_dict()
    assert imbalance(plan, visible_pairs) < 1.05
    assert len(plan["tiles"]) <= 8 * cores + len(q_lens)


def test_a_convolution_is_balanced_by_live_pairs_not_by_rows():
    voxels = simulated_scan()
    neighbours = tilery.sparse_map(voxels, 1000, 3, submanifold=True)
    target = {"name": "host", "cores": 16}
    plan = tilery.plan_sparse_conv3d(
        neighbours, in_channels=64, out_channels=64, target=target
    ).to_dict()
    assert sum(tile["cost"] for tile in plan["tiles"]) == neighbours.num_pairs
    assert imbalance(plan) < 1.02
    assert imbalance(plan, lambda tile: tile["end"][0] - tile["begin"][0]) > 1.1


def test_blocks_follow_the_targets_caches():
    def blocks(l1, l2):
        target = {"name": "host", "l1_bytes": l1 << 10, "l2_bytes": l2 << 10}
        plans = [
            tilery.plan_attention(q_lens=[4096], kv_lens=[4096], target=target, **HEADS),
            tilery.plan_lut_matmul(m=512, n=512, k=4096, bits=4, group=(64, 64), target=target),
        ]
        return [np.prod(plan.to_dict()["block"]) for plan in plans]

    assert (np.array(blocks(32, 256)) < blocks(48, 2048)).all()

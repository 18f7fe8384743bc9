"""Records that the vendor rule would not have made."""

import copy
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilery
from tilery import ascend
from tilery._tools.operators import VENDORS
from tilery._tools.show.review import Review

CHIP = {"name": "MC62CM12AA", "cube_cores": 4, "vector_cores": 4}


def matmul(m, n, k, bits=4, group=(256, 128)):
    return VENDORS["lut_matmul"].form({"m": m, "n": n, "k": k, "bits": bits, "group": group})


CASES = {
    "attention": {"q_heads": 2, "q_seqlen": 400, "kv_seqlen": 400, "mask_type": 1, "head_dim": 8},
    "lut_matmul": matmul(600, 512, 256),
    "sparse_conv3d": {
        "indices_shape": [3000, 4],
        "kernel_size": [3, 3, 3],
        "out_spatial_shape": [1, 9, 9, 9],
    },
    "dispatch_layout": {"topk_idx_shape": [100, 2], "num_experts": 8, "num_ranks": 2},
    "feeds_repeat": {"feeds_shape": [10, 100], "output_feeds_size": 33, "repeats": [3] * 10},
    "feeds_repeat few": {"feeds_shape": [3, 100], "output_feeds_size": 33, "repeats": [9, 7, 8]},
}


def review(case, **changes):
    op, problem = case.split()[0], CASES[case]
    record = ascend.tiling(op, problem, CHIP)
    fields = copy.deepcopy(record.fields)
    launch = {key: changes.pop(key) for key in ("block_dim", "tiling_key") if key in changes}
    for name, value in changes.items():
        parts = fields.values() if op == "lut_matmul" else [fields]
        next(part for part in parts if name in part)[name] = value
    return Review.of_record("", op, problem, CHIP, replace(record, fields=fields, **launch))


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        *((case, {}) for case in CASES),
        ("attention", {"totalSize": -5, "splitFactorSize": 0, "actualSeqLengthsSize": 9}),
        ("attention", {"coreNum": 1, "bnAxisStartIdx": [0], "sparseStartIdx": [0]}),
        ("attention", {"bnAxisStartIdx": [0, 0, 0, 1, 2], "sparseStartIdx": [0, 1, 1, 2, 0]}),
        ("attention", {"coreNum": 2, "bnAxisStartIdx": [0, 2, 2], "sparseStartIdx": [0, 0, 1]}),
        ("lut_matmul", {"baseM": 48, "mTailTile": 1, "depthA1": 1, "dbL0A": 1}),
        ("lut_matmul", {"usedCoreNum": 3, "block_dim": 3, "mTailTile": 1, "tiling_key": 1280}),
        ("sparse_conv3d", {"lastCoreTask": 0}),
        (
            "sparse_conv3d",
            {"usedCoreNum": 1, "moveLen": 7, "lastRepeatTimes": 429, "lastMoveTail": 4},
        ),
        ("dispatch_layout", {"block_dim": 3, "totalUbSize": 0}),
        ("feeds_repeat", {"elem_per_loop": 16}),
        ("feeds_repeat", {"block_dim": 3, "max_core_num": 3, "row_per_core": 3, "row_left": 1}),
        ("feeds_repeat few", {"core_per_group": 0, "row_per_core": 0, "row_left": 3}),
    ],
)
def test_a_sound_record_passes_and_replays_whoever_made_it(case, changes):
    found = review(case, **changes)
    found.run_replay()
    assert (found.findings, found.replay["ok"]) == ([], True)


@pytest.mark.parametrize(
    ("case", "changes", "kind", "replay_shows_it"),
    [
        ("attention", {"block_dim": 3}, "gap", True),
        ("attention", {"sparseStartIdx": [0, 3, 0, 3, 3]}, "gap", True),
        ("attention", {"sparseStartIdx": [1, 3, 0, 3, 4]}, "gap", True),
        ("attention", {"bnAxisStartIdx": [0, 1, 0, 1, 2]}, "overlap", False),
        ("attention", {"bnAxisStartIdx": [0, 0, 1, 5, 2]}, "out_of_range", False),
        ("attention", {"qSeqlenOuterSize": 3}, "gap", True),
        ("attention", {"coreNum": 64}, "invalid", True),
        ("attention", {"scaleValue": 1.0}, "invalid", False),
        ("attention", {"groupSize": 2}, "invalid", False),
        ("attention", {"block_dim": 5}, "invalid", False),
        ("lut_matmul", {"mTailTile": 3}, "gap", True),
        ("lut_matmul", {"baseK": 64}, "invalid", True),
        ("lut_matmul", {"baseN": 128, "mTailTile": 1}, "invalid", True),
        ("lut_matmul", {"baseM": 512, "mTailTile": 1}, "overflow", False),
        ("lut_matmul", {"baseM": 250}, "misaligned", False),
        ("lut_matmul", {"depthB1": 40}, "overflow", False),
        ("lut_matmul", {"depthB1": 0}, "invalid", False),
        ("lut_matmul", {"dbL0C": 2}, "overflow", False),
        ("lut_matmul", {"tiling_key": 1280}, "invalid", False),
        ("lut_matmul", {"baseM": 0}, "invalid", True),
        ("sparse_conv3d", {"moveTail": 351}, "gap", True),
        ("sparse_conv3d", {"moveTail": 353}, "overlap", False),
        ("sparse_conv3d", {"lastMoveTail": 400}, "out_of_range", True),
        ("sparse_conv3d", {"moveLen": 768, "repeatTimes": 1, "moveTail": 768}, "overflow", True),
        ("sparse_conv3d", {"strideWidth": 2}, "invalid", False),
        ("dispatch_layout", {"numTokens": 99}, "gap", True),
        ("dispatch_layout", {"block_dim": 0}, "invalid", True),
        ("feeds_repeat", {"row_left": 1}, "gap", True),
        ("feeds_repeat", {"row_left": 3}, "out_of_range", False),
        ("feeds_repeat", {"max_core_num": 5}, "gap", True),
        ("feeds_repeat", {"elem_per_loop": 1 << 16}, "overflow", False),
        ("feeds_repeat", {"elem_per_loop": 7}, "misaligned", False),
        ("feeds_repeat", {"tiling_key": 1}, "invalid", False),
        ("feeds_repeat few", {"core_moreover": 2}, "gap", True),
        ("feeds_repeat few", {"core_moreover": 0}, "out_of_range", False),
    ],
)
def test_a_faulty_record_is_caught(case, changes, kind, replay_shows_it):
    found = review(case, **changes)
    found.run_replay()
    assert kind in [finding.kind for finding in found.findings]
    assert found.replay["ok"] != replay_shows_it


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (matmul(16, 256, 32768), "16 slices of the last round are thinner"),
        (matmul(256, 256, 1024), "15 of the target's 16 cores get no work"),
        (matmul(256, 6400, 2048), "7 spare cores of the last round repeat blocks"),
    ],
)
def test_waste_is_advice_and_no_finding(problem, words):
    call = ("lut_matmul", problem, "MC62CM12AA")
    record = ascend.tiling(*call)
    assert ascend.check(*call, record) == []
    assert words in " ".join(ascend.advice(*call, record))


@settings(max_examples=400)
@given(st.sampled_from(list(CASES)), st.data())
def test_any_bytes_get_findings_or_an_error_and_no_findings_means_a_right_replay(case, data):
    op, problem = case.split()[0], CASES[case]
    record = ascend.tiling(op, problem, CHIP)
    raw = bytearray(record.to_bytes())
    used = [i for i in range(0, len(raw), 4) if any(raw[max(i - 4, 0) : i + 4])]
    values = st.integers(0, 9) | st.sampled_from([16, 48, 255, 2**31 - 1, 2**31, 2**32 - 1])
    for place in data.draw(st.lists(st.sampled_from(used), min_size=1, max_size=3)):
        raw[place : place + 4] = data.draw(values).to_bytes(4, "little")
    try:
        record = replace(record, fields=ascend.decode(op, raw).fields)
        found = Review.of_record("", op, problem, CHIP, record)
    except tilery.Error:
        return
    if not found.findings:
        found.run_replay()
        assert found.replay["ok"]


def test_a_record_too_large_to_check_is_still_made_and_is_refused_at_once():
    call = ("lut_matmul", matmul(2**31 - 1, 2**30, 128), "MC62CM12AA")
    with pytest.raises(tilery.Error, match="35184372088832 tiles, but checking stops at 2000000"):
        ascend.check(*call, ascend.tiling(*call))
    huge = {"batch": 1000, "q_heads": 1000, "q_seqlen": 2**24, "kv_seqlen": 2**24, "mask_type": 1}
    assert ascend.tiling("attention", huge, "Ascend950PR_9589").fields["coreNum"] == 32


def test_outputs_have_the_right_shapes_and_dtypes():
    shapes = {op: ascend.outputs(op, CASES[op]) for op in list(CASES)[:5]}
    assert {op: [(t["dtype"], t["shape"]) for t in found] for op, found in shapes.items()} == {
        "attention": [("float16", [1, 400, 2, 8])],
        "lut_matmul": [("int8", [600, 512])],
        "sparse_conv3d": [("int32", [81000]), ("int32", [81000, 4])],
        "dispatch_layout": [("int32", [2]), ("int32", [8]), ("int32", [100, 2])],
        "feeds_repeat": [("float16", [33, 100])],
    }


def test_a_refusal_gives_the_rule_the_values_the_limit_and_the_nearest_problem():
    problem = {"num_tokens": 8192, "num_topk": 8, "num_experts": 384, "num_ranks": 384}
    with pytest.raises(tilery.Error) as caught:
        ascend.tiling("dispatch_layout", problem, "Ascend910B1")
    assert str(caught.value) == (
        "dispatch_layout: a core's 171 tokens need 278208 bytes of UB, but target 'Ascend910B1' "
        'has 196352; the nearest problem that tiles has {"num_tokens": 5712, '
        '"topk_idx_shape": [5712, 8]}'
    )


def test_the_nearest_problem_keeps_a_tensor_that_a_later_mend_makes_right():
    problem = matmul(16, 256, 1024) | {"group_size": 256 << 16 | 1024}
    with pytest.raises(tilery.Error, match=rf'tiles has {{"group_size": {256 << 16 | 128}}}$'):
        ascend.tiling("lut_matmul", problem, "MC62CM12AA")


GOOD = ascend.tiling("dispatch_layout", CASES["dispatch_layout"], CHIP)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ascend.tiling("softmax", {}, CHIP), "op is 'softmax'"),
        (lambda: ascend.tiling("attention", {"heads": 1}, CHIP), "has a key 'heads'"),
        (lambda: ascend.tiling("attention", {}, CHIP), "has no q_heads"),
        (lambda: ascend.tiling("attention", {"q_heads": "8"}, CHIP), "must be an integer"),
        (lambda: ascend.tiling("attention", CASES["attention"], "host"), "not an Ascend chip"),
        (lambda: ascend.decode("feeds_repeat", b"\0" * 71), "71 bytes, but this operator's has 72"),
        (lambda: ascend.decode("feeds_repeat", "text"), "must be bytes"),
        (lambda: ascend.check("attention", CASES["attention"], CHIP, GOOD), "dispatch_layout"),
        (lambda: ascend.check("attention", CASES["attention"], CHIP, {}), "must be a Record"),
        (replace(GOOD, fields=GOOD.fields | {"numTopk": -1}).to_bytes, "does not fit its uint32"),
        (replace(GOOD, fields=GOOD.fields | {"numTopK": 1}).to_bytes, "numTopK is not a known key"),
        (replace(GOOD, fields={"numTopk": 1}).to_bytes, "numTokens is missing"),
    ],
)
def test_malformed_calls_are_refused(call, message):
    with pytest.raises(tilery.Error, match=message):
        call()


@pytest.mark.parametrize("scale", [1e-40, -1e-44, 1e-300])
def test_a_scale_too_small_for_a_normal_float32_still_gives_a_sound_record(scale):
    call = ("attention", CASES["attention"] | {"scale": scale}, CHIP)
    assert ascend.check(*call, ascend.tiling(*call)) == []

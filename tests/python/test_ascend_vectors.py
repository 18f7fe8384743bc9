"""The vendor rule against records that the vendor's own code produced.

tests/files holds a few of each kind. The full set is read from ../shared, if that is there.
"""

import json
import struct
from pathlib import Path

import pytest

import tilery
from tilery import ascend

OPS = ["attention", "lut_matmul", "sparse_conv3d", "dispatch_layout", "feeds_repeat"]
SIZES = dict(zip(OPS, (904, 376, 88, 368, 72), strict=True))
REPAIRED = {"too-many-cores", "q-rows-dropped", "crash-start-array-overflow", "l1-underflow"}


@pytest.fixture(params=[(op, source) for source in ("own", "shared") for op in OPS], ids="-".join)
def vectors(request):
    op, source = request.param
    own = Path(__file__).parents[1] / "files/ascend_vectors.jsonl"
    path = own if source == "own" else request.getfixturevalue("shared") / f"vectors/{op}.jsonl"
    lines = ({"op": op} | json.loads(line) for line in path.read_text().splitlines())
    return [vector for vector in lines if vector["op"] == op]


def arguments(vector):
    return vector["op"], vector["problem"], vector["target"]


def flattened(op, record):
    about = {"block_dim": record.block_dim, "tiling_key": record.tiling_key}
    if op == "lut_matmul":
        return about | {"workspace_bytes": record.workspace_bytes, "tiling": record.fields}
    return about | {"workspace": record.workspace_bytes} | record.fields


def assert_matches(vector, record):
    found, expected = flattened(vector["op"], record), dict(vector["expect"])
    expected.pop("tiling_key_parts", None)
    expected.pop("schedule", None)
    assert {key: found[key] for key in expected} == expected, vector["name"]


def nearest_problem(vector, error):
    _, found, changes = str(error).partition("; the nearest problem that tiles has ")
    assert found or "target" in str(error), error
    return vector["problem"] | json.loads(changes) if found else None


def findings_unless_huge(vector, record, problem=None):
    try:
        return ascend.check(vector["op"], problem or vector["problem"], vector["target"], record)
    except tilery.Error as error:
        if "checking stops at" not in str(error):
            raise
        return []


def test_sound_vectors_match_exactly_and_pass_the_check(vectors):
    sound = [vector for vector in vectors if vector["ok"] and not vector["defect"]]
    assert sound
    for vector in sound:
        record = ascend.tiling(*arguments(vector))
        assert_matches(vector, record)
        assert record == ascend.tiling(*arguments(vector), repair=False)
        assert findings_unless_huge(vector, record) == [], vector["name"]


def test_without_repair_the_rule_is_reproduced_faults_and_all(vectors):
    for vector in vectors:
        if vector["ok"]:
            assert_matches(vector, ascend.tiling(*arguments(vector), repair=False))
        else:
            with pytest.raises(tilery.Error):
                ascend.tiling(*arguments(vector), repair=False)


def test_every_faulty_record_is_caught_or_its_problem_refused(vectors):
    faulty = [vector for vector in vectors if vector["ok"] and vector["defect"]]
    assert faulty
    for vector in faulty:
        record = ascend.tiling(*arguments(vector), repair=False)
        try:
            findings = ascend.check(*arguments(vector), record)
        except tilery.Error as error:
            nearest_problem(vector, error)
        else:
            assert findings, vector["name"]


def test_a_fault_is_repaired_or_refused_with_a_problem_that_tiles(vectors):
    for vector in (vector for vector in vectors if vector["defect"] or not vector["ok"]):
        problem = vector["problem"]
        try:
            record = ascend.tiling(*arguments(vector))
        except tilery.Error as error:
            problem = nearest_problem(vector, error)
        else:
            assert vector["defect"], vector["name"]
        if vector["defect"] in REPAIRED:
            assert problem == vector["problem"], vector["name"]
        if problem is not None:
            record = ascend.tiling(vector["op"], problem, vector["target"])
            assert findings_unless_huge(vector, record, problem) == [], vector["name"]


def packed_by_struct(op, fields):
    values = list(fields.values())
    if op == "attention":
        return struct.pack("<7qf3Bx8Ii4x4q64I64q", *values[:-2], *values[-2], *values[-1])
    if op == "lut_matmul":
        return struct.pack("<32I50i12I", *(value for part in values for value in part.values()))
    formats = {"sparse_conv3d": "<22I", "dispatch_layout": "<344x4IQ", "feeds_repeat": "<2I8q"}
    return struct.pack(formats[op], *values)


def test_bytes_are_the_kernels_struct_and_decode_back(vectors):
    for vector in (vector for vector in vectors if vector["ok"]):
        op, expect = vector["op"], vector["expect"]
        record = ascend.tiling(*arguments(vector), repair=False)
        data = record.to_bytes()
        assert len(data) == SIZES[op]
        assert ascend.decode(op, data).fields == record.fields
        # A vector lists the fields in the struct's order.
        fields = expect.get("tiling") if op == "lut_matmul" else dict(list(expect.items())[3:])
        assert fields is None or data == packed_by_struct(op, fields), vector["name"]


@pytest.mark.parametrize(
    "vectors", [("lut_matmul", "own"), ("lut_matmul", "shared")], indirect=True
)
def test_the_matmuls_blocks_are_walked_in_the_kernels_order(vectors):
    scheduled = [vector for vector in vectors if "schedule" in vector["expect"]]
    assert scheduled
    for vector in scheduled:
        record = ascend.tiling(*arguments(vector), repair=False)
        blocking, slices = record.fields["matmulTiling"], record.fields["adaptiveSlidingWin"]
        blocks = -(-blocking["M"] // blocking["baseM"]) * -(-blocking["N"] // blocking["baseN"])
        cores, last_round = record.block_dim, (blocks - 1) // record.block_dim
        expected = [
            [core, row, row + rows, column, column + columns]
            for core, turn, row, rows, column, columns, _ in vector["expect"]["schedule"]
            if turn < last_round or turn * cores + core // slices["mTailTile"] < blocks
        ]
        tiles = ascend.expand(*arguments(vector), record)["tiles"]
        found = [[t["core"], t["begin"][0], t["end"][0], t["begin"][1], t["end"][1]] for t in tiles]
        assert found == expected, vector["name"]

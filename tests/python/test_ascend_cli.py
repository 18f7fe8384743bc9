"""tilery plan --compare, tiling, check and sweep."""

import json
import math

import pytest

LOST_HEAD = {"q_heads": 61, "q_seqlen": 128, "kv_seqlen": 128, "head_dim": 8}
CHIP = "Ascend950PR_9579"
DECODE = (
    f"attention --q-lens 1 --kv-lens 8192 --q-heads 8 --kv-heads 8 --head-dim 16 --target {CHIP}"
)
CUSTOM = {
    "op": "custom",
    "target": "Ascend910B1",
    "axes": ["x"],
    "extent": [10],
    "buffers": [{"memory": "ub", "name": "x\x1b[2J", "bytes": 192000, "copies": 2}],
    "tiles": [{"core": 0, "begin": [0], "end": [8]}],
}


@pytest.mark.parametrize(
    "problem",
    [
        DECODE,
        "lut_matmul --m 256 --n 256 --k 1024 --bits 4 --group 256,128 --target MC62CM12AA",
        "sparse_conv3d --in-channels 4 --out-channels 4 --voxel-size 1 --target Ascend910B1",
        "dispatch_layout --num-tokens 99 --num-topk 2 --num-experts 8 --num-ranks 2 --target "
        + CHIP,
        "feeds_repeat --rows 3 --row-elements 9 --output-size 99 --repeats 0,90,2 --target " + CHIP,
    ],
)
def test_compare_replays_both_plans(cli, problem):
    result = cli("plan", *problem.split(), "--compare", "--replay")
    assert result.code == 0
    assert "vendor rule" in result.out
    assert result.out.count("results match the reference") == 2


def test_no_repair_alone_also_compares_a_convolutions_index_stage(cli):
    problem = "sparse_conv3d --in-channels 4 --out-channels 4 --target Ascend910B1 --no-repair"
    assert cli("plan", *problem.split(), "--json").json()["vendor"]["op"] == "sparse_conv3d_pairs"


def test_a_convolutions_plan_replays(cli):
    problem = "sparse_conv3d --in-channels 64 --out-channels 64 --submanifold --target Ascend910B1"
    assert cli("plan", *problem.split(), "--replay", "--json").json()["replay"]["ok"]


def test_compare_says_when_the_vendor_rule_is_repaired_wrong_or_unable(cli):
    problem = (
        f"plan attention --q-lens 128 --kv-lens 128 --q-heads 61 --kv-heads 61 --target {CHIP}"
    )
    assert "a repaired record" in cli(*problem.split(), "--head-dim", 8, "--compare").out
    raw = cli(*problem.split(), "--head-dim", 8, "--no-repair", "--replay")
    assert (raw.code, "out[0, 60, 0] is nan" in raw.out) == (1, True)
    assert "cannot tile this" in cli(*problem.split(), "--head-dim", 256, "--compare").out


def test_the_trace_is_marked_as_modelled_and_holds_every_tile(cli, tmp_path):
    path = tmp_path / "trace.json"
    plan = cli("plan", *DECODE.split(), "--compare", "--perfetto", path, "--json").json()
    trace = json.loads(path.read_text())
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert "modelled" in trace["otherData"]["timing"]
    assert [s["dur"] for s in slices] == [
        t["cost"] for t in plan["tiles"] + plan["vendor"]["tiles"]
    ]


def test_a_record_is_checked_alike_from_json_and_from_bytes(cli, tmp_path):
    flags = ["--problem", json.dumps(LOST_HEAD), "--target", CHIP]
    for name in ("record.json", "record.bin"):
        cli("tiling", "attention", *flags, "--no-repair", "-o", tmp_path / name)
    from_json = cli("check", tmp_path / "record.json", "--json")
    raw = ["--op", "attention", *flags, "--block-dim", 28, "--key", 0]
    assert cli("check", tmp_path / "record.bin", *raw, "--json").out == from_json.out
    assert from_json.code == 1
    gap = {"kind": "gap", "message": "no tile covers request 0, head 60, query 0:128, key 0:128"}
    assert gap in from_json.json()["findings"]
    assert (
        cli(
            "check", tmp_path / "record.json", "--target", "Ascend950PR_9589", "--block-dim", 29
        ).code
        == 0
    )


def test_a_custom_plan_gets_its_findings_and_a_ledger(cli, tmp_path):
    path = tmp_path / "plan.json"
    path.write_text("\ufeff" + json.dumps(CUSTOM))
    result = cli("check", path)
    rows = [line.split() for line in result.out.splitlines()]
    assert result.code == 1
    assert "gap: no tile covers x 8:10" in result.out
    assert ["UB", "384000", "196352", "x\\x1b[2J", "2", "x", "192000"] in rows
    assert ["L0C", "0", "131072", "none", "declared"] in rows


def test_a_printed_plan_can_be_checked_and_replayed(cli, tmp_path):
    path = tmp_path / "plan.json"
    path.write_text(cli("plan", *DECODE.split(), "--json").out)
    assert cli("check", path, "--replay").code == 0


RECORD = {"op": "feeds_repeat", "target": CHIP, "block_dim": 1, "tiling_key": 2}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("{", "", "not valid JSON"),
        ("[" * 100_000, "", "not valid JSON"),
        ("[]", "", "must hold a JSON object"),
        ("{}", "", 'neither "tiles"'),
        (RECORD | {"fields": {}}, "", "give --problem"),
        (CUSTOM | {"tiles": 10**18}, "", "must be a list"),
        (CUSTOM | {"extent": [10**30]}, "", "does not fit in 64 bits"),
        (CUSTOM | {"tiles": [CUSTOM["tiles"][0] | {"cost": math.inf}]}, "", "must be finite"),
        (CUSTOM, "--replay", "no reference"),
        ("short", "--op attention --block-dim 1", "5 bytes, but this operator's has 904"),
        ("short", "--block-dim 1", "raw bytes need --op"),
    ],
)
def test_malformed_files_are_refused(refused, tmp_path, content, flags, message):
    path = tmp_path / "file"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    assert message in refused("check", path, *flags.split())


@pytest.mark.parametrize(
    "change",
    [
        {"cores": 10**18},
        {"cores": -1},
        {"extent": [-5]},
        {"tiles": [{"core": -1, "begin": [2**63 - 1], "end": [-(2**63)]}]},
    ],
)
def test_absurd_numbers_are_findings_that_can_still_be_drawn(cli, tmp_path, change):
    path = tmp_path / "plan.json"
    path.write_text(json.dumps(CUSTOM | change))
    result = cli("check", path, "--html", tmp_path / "p.html", "--perfetto", tmp_path / "t.json")
    assert (result.code, "invalid: " in result.out) == (1, True)


@pytest.mark.parametrize(
    ("op", "target", "kind", "smallest"),
    [
        ("attention", CHIP, "too-many-cores", {"batch": 1, "q_heads": 61, "kv_seqlen": 1}),
        ("attention", CHIP, "q-rows-dropped", {"batch": 1, "q_heads": 1, "q_seqlen": 129}),
        ("sparse_conv3d", "Ascend910B1", "zero-move-len", {"indices_shape": [1, 4]}),
    ],
)
def test_a_sweep_finds_and_shrinks_the_vendor_rules_faults(
    cli, tmp_path, op, target, kind, smallest
):
    result = cli("sweep", op, "--target", target, "--no-repair", "-o", tmp_path, "--json")
    found = {failure["kind"]: failure for failure in result.json()["failures"]}[kind]
    assert result.code == 1
    assert found["problem"].items() >= smallest.items()
    assert kind in cli("check", found["file"]).out


@pytest.mark.parametrize(
    "op", ["attention", "lut_matmul", "sparse_conv3d", "dispatch_layout", "feeds_repeat"]
)
def test_a_sweep_finds_nothing_in_repaired_records(cli, tmp_path, op):
    result = cli("sweep", op, "--trials", 100, "-o", tmp_path, "--json")
    assert (result.code, result.json()["failures"]) == (0, [])
    assert result.json()["refused"] < 0.8 * result.json()["trials"]


OWN_FUNCTIONS = """
from dataclasses import replace
from tilery import ascend
from beside_mine import UNLUCKY

def forgets_the_tail(problem):
    if problem["n"] == UNLUCKY:
        raise KeyError("unlucky")
    tiles = [{"core": 0, "begin": [i - 32], "end": [i]} for i in range(32, problem["n"] + 1, 32)]
    return {"extent": [problem["n"]], "tiles": tiles}

def too_few_cores(problem, target):
    return replace(ascend.tiling("sparse_conv3d", problem, target), block_dim=1)
"""


def test_a_sweep_takes_the_users_own_function(cli, refused, tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(OWN_FUNCTIONS)
    (tmp_path / "beside_mine.py").write_text("UNLUCKY = 77")

    def smallest(op, name, *flags):
        options = ("--target", CHIP, "-o", tmp_path, "--json", "--function", f"{source}:{name}")
        return {
            f["kind"]: f["problem"] for f in cli("sweep", op, *options, *flags).json()["failures"]
        }

    found = smallest("custom", "forgets_the_tail", "--range", "n=32:200")
    assert found == {"gap": {"n": 33}, "raised-KeyError": {"n": 77}}
    assert cli("check", tmp_path / "custom-gap.json").code == 1
    assert smallest("sparse_conv3d", "too_few_cores")["too-many-cores"]["indices_shape"] == [33, 4]
    assert "cannot be loaded" in refused("sweep", "attention", "--function", f"{source}:missing")
    assert "has no size 'n'" in refused("sweep", "attention", "--range", "n=1:2")


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("signal.raise_signal(signal.SIGFPE)", "crash", "died of SIGFPE"),
        ("ctypes.string_at(0)", "crash", "died of SIGSEGV"),
        ("os.abort()", "crash", "died of SIGABRT"),
        ("os._exit(0)", "crash", "exit code 0"),
        ("sys.exit(3)", "crash", "exit code 3"),
        ("time.sleep(600)", "hang", "did not return"),
    ],
)
def test_a_function_that_dies_or_hangs_is_a_failure_and_is_shrunk(
    cli, tmp_path, ending, kind, words
):
    source = tmp_path / "mine.py"
    source.write_text(f"""
import ctypes, os, signal, sys, time
print("loading")
def tile(problem):
    print("tiling")
    if 7 <= problem["n"] < 64:
        {ending}
    return {{"extent": [1], "tiles": [{{"core": 0, "begin": [0], "end": [1]}}]}}
""")
    flags = ["--range", "n=1:200", "--trials", 30, "--target", CHIP, "-o", tmp_path, "--json"]
    flags += ["--timeout", 2] if kind == "hang" else []
    result = cli("sweep", "custom", "--function", f"{source}:tile", *flags)
    (failure,) = result.json()["failures"]
    assert (result.code, failure["kind"], failure["problem"]) == (1, kind, {"n": 7})
    assert words in failure["findings"][0]

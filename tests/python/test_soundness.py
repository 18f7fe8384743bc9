"""Plans, records and targets that look sound at first sight, and are not."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import tilery
from tilery import _core, ascend

CHIP = "Ascend910B1"
TILE = {"core": 0, "begin": [0], "end": [8]}
BUFFER = {"memory": "ub", "name": "x", "bytes": 64}


def custom(**changes):
    return {"op": "custom", "target": CHIP, "extent": [8], "tiles": [TILE]} | changes


def found(plan):
    return [repr(finding) for finding in tilery.check(plan)]


def completed(target):
    return _core.complete_target({"target": target})


def repeat_call(rows, elements, target=CHIP):
    return "feeds_repeat", {"feeds_shape": [rows, elements], "output_feeds_size": rows}, target


def test_a_repaired_repeat_leaves_room_for_the_kernels_scratch():
    call = repeat_call(24000, 1088)
    record = ascend.tiling(*call)
    assert (record.fields["elem_per_loop"], ascend.check(*call, record)) == (672, [])
    greedy = replace(record, fields=record.fields | {"elem_per_loop": 688})
    (finding,) = ascend.check(*call, greedy)
    assert (finding.kind, "scratch 1 x 1504" in finding.message) == ("overflow", True)


def test_a_write_past_the_last_buffer_is_advice_and_repairs_leave_room_for_it():
    def advice(rows, ub_bytes):
        call = repeat_call(rows, 4096, {"vector_cores": 1, "ub_bytes": ub_bytes})
        record = ascend.tiling(*call)
        assert ascend.check(*call, record) == []
        return " ".join(ascend.advice(*call, record))

    assert "only 64 bytes of UB follow" in advice(8, 1024)  # The rule's own record.
    assert "past its last buffer" not in advice(64, 1024)


@pytest.mark.parametrize(("memory", "size"), [("ub", 32725), ("l1", 87338), ("l0a", 10922)])
def test_each_copy_is_rounded_up_to_32_bytes(cli, tmp_path, memory, size):
    def plan(size):
        return custom(buffers=[{"memory": memory, "bytes": size, "copies": 2}] * 3)

    assert 6 * size <= completed(CHIP)[f"{memory}_bytes"]
    (finding,) = found(plan(size))
    assert finding.startswith("overflow")
    assert found(plan(size // 32 * 32)) == []
    (tmp_path / "plan.json").write_text(json.dumps(plan(size)))
    ledger = cli("check", tmp_path / "plan.json", "--json").json()["ledger"]
    assert max(line["used"] for line in ledger) == 6 * (size // 32 + 1) * 32


def test_plans_and_repairs_for_a_small_ub_count_the_rounding():
    problem = {
        "indices_shape": [99, 4],
        "kernel_size": [3, 3, 3],
        "out_spatial_shape": [1, 9, 9, 9],
    }
    for ub_bytes in range(608, 2000, 28):
        target = {"vector_cores": 1, "ub_bytes": ub_bytes}
        plan = tilery.plan_sparse_conv3d_pairs(num_voxels=99, kernel_size=3, target=target)
        assert sum(-(-b["bytes"] // 32) * 32 for b in plan.to_dict()["buffers"]) <= ub_bytes
    with pytest.raises(tilery.Error, match="needs 608 bytes of UB"):
        ascend.tiling("sparse_conv3d", problem, {"vector_cores": 1, "ub_bytes": 607})


@pytest.mark.parametrize(
    ("changes", "meant"),
    [
        *(
            ({"buffers": [BUFFER | {key: 2}]}, "copies")
            for key in ("copy", "Copies", "copeis", "copys", "num_copies", "n_copies")
        ),
        *(({key: [16]}, "align") for key in ("allign", "alignment", "algin", "ALIGN ")),
        *(({key: ["axis0"]}, "reduced") for key in ("reduce", "reduction", "reducd")),
        *(({key: [BUFFER]}, "buffers") for key in ("buffer", "bufers")),
        *(({key: 1}, "cores") for key in ("core", "num_cores")),
        *(({key: 1}, "workspace_bytes") for key in ("workspace", "workspaceBytes")),
        ({"merge": True}, "merged"),
        ({"tiles": [TILE | {"costs": 1}]}, "cost"),
    ],
)
def test_a_misspelt_key_is_a_finding_that_names_the_right_one(cli, tmp_path, changes, meant):
    (finding,) = found(custom(**changes))
    assert finding.startswith("invalid: ")
    assert finding.endswith(f'write "{meant}"')
    (tmp_path / "plan.json").write_text(json.dumps(custom(**changes)))
    assert finding in cli("check", tmp_path / "plan.json").out


def test_a_misspelt_key_is_found_in_a_problem_and_where_it_is_required():
    plan = tilery.plan_attention(
        q_lens=[9], kv_lens=[9], q_heads=1, kv_heads=1, head_dim=8
    ).to_dict()
    plan["problem"]["windows"] = [1, 1]
    assert found(plan) == ['invalid: problem.windows is not a key of a plan; write "window"']
    with pytest.raises(tilery.Error, match='bytes is missing; there is only "byte"'):
        tilery.check(custom(buffers=[{"memory": "ub", "byte": 1}]))


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (
            "check",
            json.dumps(custom(buffers=[BUFFER | {"bytes": 1 << 20}]))[:-1] + ',"buffers":[]}',
        ),
        ("sweep feeds_repeat --target", '{"name": "Ascend910B1", "ub_bytes": 9, "ub_bytes": 9999}'),
        (f"tiling attention --target {CHIP} --problem", '{"q_heads": 1, "q_heads": 2}'),
    ],
)
def test_a_repeated_key_does_not_hide_its_first_value(refused, tmp_path, command, text):
    (tmp_path / "file.json").write_text(text)
    assert "is given twice" in refused(*command.split(), tmp_path / "file.json")


def test_other_keys_are_legal_and_get_advice(cli, tmp_path):
    own = dict.fromkeys(["author", "score", "clock", "block_dim", "code", "num_tiles"], 1)
    plan = custom(**own, buffers=[BUFFER | {"dtype": "int8"}] * 2)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    result = cli("check", tmp_path / "plan.json", "--json")
    assert (result.code, found(plan)) == (0, [])
    assert [line.split()[0] for line in result.json()["advice"]] == [*own, "buffers[0].dtype"]


def test_our_own_report_gets_no_advice_on_its_keys(cli, tmp_path):
    plan = f"plan feeds_repeat --rows 4 --row-elements 8 --output-size 9 --target {CHIP} --compare"
    (tmp_path / "plan.json").write_text(cli(*plan.split(), "--json").out)
    assert cli("check", tmp_path / "plan.json", "--json").json()["advice"] == []


@pytest.mark.parametrize("memory", ["l1", "l0a", "l0b", "l0c"])
def test_a_cube_cores_memory_is_not_on_a_vector_core(memory):
    def on(core, *memories, target=CHIP):
        buffers = [BUFFER | {"memory": name} for name in memories]
        plan = custom(target=target, buffers=buffers, tiles=[TILE | {"core": core}])
        return [finding.kind for finding in tilery.check(plan)]

    assert on(47, memory) == on(24, "ub", memory) == on(24, memory, "ub") == ["out_of_range"]
    assert on(23, memory, "ub") == on(47, "ub", "global") == []
    assert on(5, "ub", target={"name": CHIP, "vector_cores": 4}) == ["out_of_range"]


@pytest.mark.parametrize(
    ("spelt", "name"),
    [
        *((spelt, CHIP) for spelt in ("ascend910b1", " Ascend 910B1 ", "ASCEND_910B1", "910b1")),
        ("ascend910b4-1", "Ascend910B4-1"),
        ("ascend950dt_95a1", "Ascend950DT_95A1"),
        ("rtx 4090", "RTX4090"),
    ],
)
def test_letter_case_and_spaces_in_a_name_do_not_matter(spelt, name):
    assert completed(spelt) == completed(name)
    own = {"vector_cores": 48}
    assert completed({"name": spelt} | own) == completed({"name": name} | own)


@pytest.mark.parametrize(
    ("family", "chips"),
    [
        ("ascend910b", "Ascend910B1, .* or Ascend910B4-1$"),
        ("Ascend910_93", "Ascend910_9362, .* or Ascend910_9392$"),
        ("ascend910_95", "Ascend950PR_950z, .* or Ascend950DT_95A2$"),
        ("Ascend950PR", "Ascend950PR_950z, .* or Ascend950PR_9599$"),
        ("ascend310p", "Ascend310P1, .* or Ascend310P7$"),
    ],
)
def test_a_family_is_refused_with_its_chips(family, chips):
    for target in (family, {"name": family}, {"name": family, "vector_cores": 48}):
        with pytest.raises(tilery.Error, match=f"a family of chips; name one of them: {chips}"):
            completed(target)
    assert completed({"name": family, "cube_cores": 2, "vector_cores": 4})["cube_cores"] == 2


def test_a_kirin_holds_back_8192_bytes_of_ub(cli, tmp_path):
    sizes = "".join(f"{name}_size=131072\n" for name in ("ub", "l1", "l0_a", "l0_b", "l0_c"))
    (tmp_path / "chip.ini").write_text(
        "[version]\nSoC_version=KirinX90\nShort_SoC_version=KirinX90\n"
        f"[SoCInfo]\nai_core_cnt=1\n[AICoreSpec]\n{sizes}"
    )
    plan = tilery.plan_sparse_conv3d_pairs(
        num_voxels=1, kernel_size=1, target=tmp_path / "chip.ini"
    )
    target = plan.to_dict()["target"]
    assert (target["ub_bytes"], target["l1_bytes"]) == (131072 - 8192, 131072)


SPARSE = {"indices_shape": [9, 4], "kernel_size": [3, 3, 3], "out_spatial_shape": [1, 9, 9, 9]}
LAYOUT = {"num_tokens": 9, "num_topk": 2, "num_experts": 8, "num_ranks": 2}
ATTENTION = {"q_heads": 1, "q_seqlen": 9, "kv_seqlen": 9}


def advice_on(*call):
    return " ".join(ascend.advice(*call, ascend.tiling(*call)))


@pytest.mark.parametrize(
    ("op", "problem", "has", "lacks", "families"),
    [
        ("sparse_conv3d", SPARSE, CHIP, "Ascend310P3", "Ascend910B or Ascend910_93"),
        ("sparse_conv3d", SPARSE, "Ascend910_9391", "Ascend910B", "Ascend910B or Ascend910_93"),
        ("dispatch_layout", LAYOUT, "Ascend910_9391", CHIP, "Ascend910_93"),
        ("attention", ATTENTION, "Ascend950PR_9589", CHIP, "Ascend950"),
    ],
)
def test_a_chip_that_the_vendor_has_no_kernel_for_gets_advice(op, problem, has, lacks, families):
    assert f"has this kernel for {families} only" in advice_on(op, problem, lacks)
    assert "has this kernel" not in advice_on(op, problem, has)


def test_an_attention_record_says_that_its_memory_was_not_judged():
    target = {"name": "Ascend950PR_9589", "ub_bytes": 1024}
    assert "memory was not judged" in advice_on("attention", ATTENTION, target)


def test_a_findings_repr_is_one_line():
    (finding,) = found(custom(axes=["a\n\x1b[2J"], extent=[10]))
    assert finding == "gap: no tile covers a\\n\\x1b[2J 8:10"


REPLAYS = """
import re, sys
from pathlib import Path
from tilery._tools.cli.main import main
codes = [main(["plan", *problem.split(), "--replay"]) for problem in sys.argv[1:]]
print(*codes, re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def test_a_replay_that_is_too_large_is_refused_before_it_fills_any_memory():
    problems = [
        "feeds_repeat --rows 500000000 --row-elements 1 --output-size 1",
        "feeds_repeat --rows 1 --row-elements 1024 --output-size 600000",
        "dispatch_layout --num-tokens 40000000 --num-topk 1 --num-experts 64 --num-ranks 64",
        "sparse_conv3d_pairs --num-voxels 5000000 --kernel-size 3",
        "lut_matmul --m 20000 --n 20000 --k 32 --bits 4 --group 32,32",
        "attention --q-lens 3000000 --kv-lens 1 --q-heads 1 --kv-heads 1 --head-dim 128",
    ]
    ended = subprocess.run(
        [sys.executable, "-c", REPLAYS, *problems], capture_output=True, text=True, check=True
    )
    *codes, peak_kib = map(int, ended.stdout.split())
    assert (codes, ended.stderr.count("limit of 4 GiB")) == ([2] * 6, 6)
    assert peak_kib < 300_000

"""`tilery emulate` and `ascend.emulate`, as an operator's author meets them."""

import re
import shlex
import shutil

import numpy as np
import pytest

import tilery
from emulate_support import CANN, CHIP, SCALE, needs_runner
from tilery import ascend
from tilery._tools.emulate import toolchain

pytestmark = needs_runner

COMMAND = ("emulate", SCALE, "--target", CHIP)
LAST_THREE = """
TBuf<> a, b; pipe.InitBuffer(a, 32); pipe.InitBuffer(b, 32);
GlobalTensor<T> all;
all.SetGlobalBuffer((T*)x);
DataCopy(a.Get<T>(), all[tiling.elements - 3], 8);
"""


@pytest.fixture
def copy(tmp_path):
    """The example, in a folder of its own, and a function that changes one of its files."""
    folder = shutil.copytree(SCALE, tmp_path / "an operator's")

    def edit(file, old, new):
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new))

    return folder, edit


def test_the_manuals_first_command_prints_what_the_manual_shows(cli, monkeypatch):
    monkeypatch.chdir(CANN.parent)
    manual = (CANN.parent / "docs/ascend.md").read_text()
    command, shown = re.search(r"```console\n\$ tilery (.*?)\n(.*?)```", manual, re.DOTALL).groups()
    result = cli(*shlex.split(command))
    assert result.code == 1
    assert result.out.split() == shown.split()


def test_json_has_the_tiling_the_ledger_and_the_loads(cli):
    report = cli(*COMMAND, "--shape", "x=3,100", "--attr", "factor=0.5", "--json").json()
    assert report["fields"] == {"elements": 300, "per_block": 256, "per_tile": 256, "factor": 0.5}
    assert (report["block_dim"], report["tiling_key"], report["workspace_bytes"]) == (2, 0, 0)
    assert report["buffers"] == [
        {"name": n, "copies": 2, "bytes": 1024} for n in ("loaded", "scaled")
    ]
    assert [(load["bytes_in"], load["bytes_out"]) for load in report["loads"]] == [
        (1024, 1024),
        (176, 160),
    ]
    assert [finding["kind"] for finding in report["findings"]] == ["gap"]
    assert "only 40 of these 44" in report["advice"][0]


def test_files_go_in_and_out_and_a_reference_judges_them(cli, tmp_path, rng):
    x = rng.standard_normal((7, 99)).astype(np.float16)
    np.savez(tmp_path / "in.npz", x=x, factor=3)
    (tmp_path / "ref.py").write_text(
        "print('noise')\ndef right(x, factor): return x * factor\ndef wrong(a): return {'y': a}"
    )
    command = (*COMMAND, "-DMENDED", "--input", tmp_path / "in.npz", "--json", "--reference")
    result = cli(*command, f"{tmp_path}/ref.py:right", "-o", tmp_path / "out.npz")
    assert (result.code, result.json()["compared"]) == (0, True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], x * 3)
    result = cli(*command, f"{tmp_path}/ref.py:wrong")
    assert (result.code, result.json()["findings"][0]["kind"]) == (1, "mismatch")


def test_what_the_author_prints_stays_text(cli, tmp_path):
    flags = ("--target", CHIP, "--shape", "x=128", "--attr", "fault=host_print")
    result = cli("emulate", CANN / "tests/faults", *flags, "--html", tmp_path / "page.html")
    assert (result.code, "printed: <b>\\x1b[2J</b>" in result.out) == (0, True)
    page = (tmp_path / "page.html").read_text()
    assert ("core 3: y 96:128" in page, "<b>" in page) == (True, False)


def test_a_sweep_shrinks_to_a_case_whose_command_repeats_it(cli):
    flags = ("--shape", "x=r,2*c+1", "--range", "r=8:40", "--range", "c=1:40", "--trials", 20)
    result = cli("emulate", SCALE, *flags, "--dtype", "float32", "--json")
    (failure,) = result.json()["failures"]
    assert (result.code, result.json()["trials"]) == (1, 20)
    assert (failure["kind"], failure["sizes"]) == ("gap", {"r": 9, "c": 1})
    again = cli(*shlex.split(failure["command"])[1:], "--json")
    assert again.json()["findings"] == failure["findings"]


def test_a_sweep_goes_through_the_declared_dtypes(cli):
    flags = ("--shape", "x=8*n", "--range", "n=1:3", "--trials", 8, "--json")
    (failure,) = cli(*COMMAND, *flags).json()["failures"]
    assert (failure["dtypes"]["x"], failure["sizes"]) == ("float16", {"n": 1})
    assert re.match(
        r"op_kernel/scale.cpp:\d+: .* moves none \(block 0\)", failure["findings"][0]["message"]
    )
    assert cli(*COMMAND, *flags, "-DMENDED").code == 0


def test_builds_are_kept_until_a_source_or_header_changes(copy, monkeypatch):
    folder, edit = copy
    builds, gxx = [], toolchain.gxx
    monkeypatch.setattr(toolchain, "gxx", lambda *call: builds.append(gxx(*call)))

    def doubled():
        x = np.ones(8, np.float32)
        return ascend.emulate(folder, {"x": x}, target=CHIP).outputs["y"][0]

    assert doubled() == 2
    builds.clear()
    assert (doubled(), builds) == (2, [])
    edit("op_kernel/scale_tiling.h", "float factor;", "float factor;\n  int32_t added;")
    edit("op_kernel/scale.cpp", "(tiling.factor)", "(tiling.factor + 1)")
    assert doubled() == 3
    assert "never sets added" in ascend.emulate(folder, shapes={"x": [8]}, target=CHIP).advice[0]


def test_an_operator_is_found_among_others_and_borrows_their_functions(cli, copy):
    folder, edit = copy
    (folder / "op_host/cube.cpp").write_text('#include "atvoss/elewise/elewise_tiling.h"\n')
    (folder / "op_host/helper.cpp").write_text("float halved(float x) { return x / 2; }\n")
    edit("op_host/scale.cpp", "namespace {", "float halved(float x);\nnamespace {")
    edit("op_host/scale.cpp", "*context->GetAttrs()->GetFloat(0)", "halved(3)")
    command = ("emulate", folder, "--target", CHIP, "--shape", "x=8", "--json")
    assert "cube.cpp:1 uses the atvoss templates" in cli(*command).err
    assert cli(*command, "--op", "Scale").json()["fields"]["factor"] == 1.5


def test_a_read_that_is_rounded_up_to_32_bytes_is_advice(copy):
    folder, edit = copy
    edit("op_kernel/scale.cpp", "TPipe pipe;", "TPipe pipe;" + LAST_THREE)

    def run(elements, **settings):
        return ascend.emulate(folder, shapes={"x": [elements]}, target=CHIP, **settings)

    assert run(16).findings == []
    assert "reads x[13:21], but x has 16 elements; the rest only fills" in run(16).advice[0]
    for unpadded in (run(128), run(16, padding=1)):
        assert [finding.kind for finding in unpadded.findings] == ["out_of_range"]
    # One line makes both buffers, so it cannot tell their names.
    assert re.fullmatch(r"the buffer of op_kernel/scale.cpp:\d+", run(16).buffers[0]["name"])


def test_inference_is_found_in_op_graph_and_wins_over_follow(copy):
    folder, edit = copy
    edit("op_host/scale.cpp", "SetInferShape(infer_shape);", "")
    (folder / "op_kernel/scale.cpp").unlink()
    (folder / "op_graph").mkdir()
    (folder / "op_graph/pass.cpp").write_text('#include "graph/fusion/pass.h"\nFusion pass;')
    (folder / "op_graph/rule.cpp").write_text(
        "ge::Status five(gert::InferShapeContext* c) { *c->GetOutputShape(0) = {5}; return 0; }\n"
        "IMPL_OP(Scale).InferShape(five);"
    )
    emulation = ascend.emulate(folder, shapes={"x": [8]}, target=CHIP)
    assert (emulation.tensors[1]["shape"], emulation.advice) == ([5], [])


def test_the_tiling_function_sees_the_format_that_is_given(copy):
    folder, edit = copy
    factor = "*context->GetAttrs()->GetFloat(0)"
    edit("op_host/scale.cpp", factor, "context->GetInputDesc(0)->GetOriginFormat()")

    def run(**options):
        return ascend.emulate(folder, target=CHIP, shapes={"x": (1, 2, 4, 8)}, **options)

    assert run().fields["factor"] == 2
    assert run(formats={"x": "nhwc"}).fields["factor"] == 1
    with pytest.raises(tilery.Error, match="format of x is 'NZ', but must be one of ND, NCHW"):
        run(formats={"x": "NZ"})


def test_with_host_sources_alone_no_kernel_runs(cli, refused, copy, tmp_path):
    folder, _ = copy
    (folder / "op_kernel/scale.cpp").unlink()
    command = ("emulate", folder, "--target", CHIP, "--shape", "x=1000000,1000000")
    result = cli(*command)
    assert (result.code, "No kernel ran" in result.out, "block dim 48" in result.out) == (
        0,
        True,
        True,
    )
    assert "has no kernel" in refused(*command, "-o", tmp_path / "out.npz")


def test_what_cannot_be_built_is_refused_in_one_line(refused, copy):
    folder, edit = copy
    old = "TPipe pipe;"
    for new, words in {
        "MicroAPI::RegTensor<T> lanes;": "out of scope: .* uses register-level calls",
        '#include "lib/matmul_intf.h"': r"uses the cube unit \(lib/matmul_intf.h\)",
        "TPipe pipe; TBuf<TPosition::A1> l1; pipe.InitBuffer(l1, 32);": "uses the cube unit",
        "TPipe pipe; set_mask_norm();": r"uses the compiler's raw intrinsics \(set_mask_norm\)",
        '#include "mine.h"': "mine.h: No such file or directory; name its folder with -I",
        "TPipe pipe; void absent(); absent();": "defines absent",
        "TPipe pipe; Levitate();": r"op_kernel/scale.cpp:\d+ does not compile: 'Levitate'",
    }.items():
        edit("op_kernel/scale.cpp", old, old := new)
        assert re.search(words, refused("emulate", folder, "--target", CHIP, "--shape", "x=8"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "needs x; give each a shape"),
        ("--shape z=1", "has no tensor 'z'; it has x, y"),
        ("--shape x=n", "neither a whole number nor a size"),
        ("--shape x=-1", "none negative"),
        ("--shape x=0", "tiling function refuses this case: .* x is empty"),
        ("--shape x=99999,99999", "raise it with --memory"),
        ("--shape x=8 --dtype int8", "does not declare int8 for x; it declares float32; float16"),
        ("--shape x=8 --attr factor=two", "its type is float"),
        ("--shape x=8 --attr size=1", "no attribute 'size'; it has factor"),
        ("--shape x=8 --value x=1,2", "has 8 bytes, but float32 of shape .8. takes 32"),
        ("--shape x=8 --range n=1:2", "uses the size 'n'"),
        ("--shape x=n --range n=0", "no case could be run: .* x is empty"),
        ("--shape x=8 --reference nowhere.py:f", "cannot be loaded"),
        ("--shape x=8 --tolerance nan", "must be finite"),
        ("--shape x=8 -I nowhere", "no such folder"),
        ("--shape x=8 --op Other", "defines Scale"),
        ("--shape x=8 --target host", "give one --target"),
    ],
)
def test_bad_input_is_refused(refused, flags, words):
    assert re.search(words, refused(*COMMAND, *flags.split()))


def test_the_call_refuses_what_is_no_operator_or_no_chip(tmp_path):
    with pytest.raises(tilery.Error, match="has no op_host/"):
        ascend.emulate(tmp_path, target=CHIP)
    with pytest.raises(tilery.Error, match="must be an Ascend chip"):
        ascend.emulate(SCALE, target="host")
    with pytest.raises(tilery.Error, match="must be a dict by name"):
        ascend.emulate(SCALE, [np.ones(8)], target=CHIP)

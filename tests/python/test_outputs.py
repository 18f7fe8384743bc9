"""What every command promises of the files that it writes, and of the text that it prints."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery._files import access

PLAN = "plan feeds_repeat --rows 4 --row-elements 64 --output-size 9"
TILING = "tiling feeds_repeat --problem problem.json --target chip.json"
RUN = "run feeds_repeat in.npz"
SOUND = "No findings: the plan is sound."


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("chip.json").write_text('{"name": "Ascend910B1"}')
    Path("problem.json").write_text('{"feeds_shape": [4, 64], "output_feeds_size": 9}')
    Path("routing.svg").write_text("e0\n1\n")
    np.savez("in.npz", feeds=[[1.0]], repeats=[1], output_size=1)
    assert cli(*TILING.split(), "-o", "record.json").code == 0


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize(
    ("command", "source"),
    [
        (f"{PLAN} --target chip.json --html", "chip.json"),
        (f"{PLAN} --target chip.json --perfetto", "chip.json"),
        (f"{TILING} -o", "problem.json"),
        (f"{TILING} -o", "chip.json"),
        ("check record.json --html", "record.json"),
        ("check record.json --target chip.json --perfetto", "chip.json"),
        ("check record.json --problem problem.json --html", "problem.json"),
        (f"{RUN} -o", "in.npz"),
        ("bench --routing routing.svg --plot", "routing.svg"),
    ],
)
def test_no_output_replaces_an_input(refused, command, source, link):
    output = f"link-{source}" if link else source
    if link:
        link(source, output)
    before = contents()
    assert "would replace the input" in refused(*command.split(), output)
    assert contents() == before


def test_an_output_that_was_not_declared_is_guarded_too():
    with access.guarding([]):
        access.read_text(Path("chip.json"))
        with pytest.raises(tilery.Error, match="would replace the input"):
            access.write_text(Path("chip.json"), "")


def test_two_outputs_cannot_be_one_file(refused):
    Path("here").symlink_to(".")
    assert "two outputs" in refused(*PLAN.split(), "--html", "a", "--perfetto", "here/a")


@pytest.mark.parametrize("command", [f"{RUN} -o", f"{TILING} -o", f"{PLAN} --html"])
def test_a_file_keeps_its_mode_and_a_read_only_one_its_contents(cli, refused, command):
    output = Path("out.npz")
    output.write_text("precious")
    output.chmod(0o444)
    assert "read-only" in refused(*command.split(), output)
    assert output.read_text() == "precious"
    output.chmod(0o640)
    assert cli(*command.split(), output).code == 0
    assert (mode_of(output), output.read_bytes() != b"precious") == (0o640, True)


def test_a_new_file_has_the_usual_mode(cli):
    cli(*RUN.split(), "-o", "out.safetensors")
    assert mode_of("out.safetensors") == mode_of("chip.json")


@pytest.mark.parametrize("bad", ["missing/t.json", "chip.json/t.json", ".", "loop", os.devnull])
def test_one_bad_output_stops_the_others(refused, bad):
    Path("loop").symlink_to("loop")
    before = contents()
    refused(*PLAN.split(), "--html", "page.html", "--perfetto", bad)
    assert contents() == before


def test_an_empty_folder_is_filled_in_place(monkeypatch):
    Path("private").mkdir(mode=0o700)
    monkeypatch.chdir("private")
    with access.filling(Path()) as draft:
        (draft / "part").mkdir()
        (draft / "part/a").write_text("a")
    assert (contents(), mode_of(".")) == ({Path("part"): False, Path("part/a"): b"a"}, 0o700)
    with pytest.raises(tilery.Error, match="already exists, and holds part"):
        access.require_vacant(Path())


def test_a_new_folder_appears_only_when_it_is_whole():
    with access.filling(Path("a/b")) as draft:
        (draft / "c").write_text("c")
        assert not Path("a/b").exists()
    assert sorted(Path("a").rglob("*")) == [Path("a/b"), Path("a/b/c")]


STOPPED = """
import os, sys, time
from pathlib import Path
from tilery._files.access import filling, replacing
with replacing(Path("chip.json")) as file, filling(Path("new")) as a, filling(Path("empty")) as b:
    for path in (file, a / "part", b / "part"):
        path.write_text("half")
    os.kill(os.getpid(), int(sys.argv[1]))
    time.sleep(60)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_no_draft(stop):
    Path("empty").mkdir()
    before = contents()
    ended = subprocess.run(
        [sys.executable, "-c", STOPPED, str(int(stop))],
        capture_output=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # It may be ignored here.
    )
    assert (ended.returncode, contents()) == (-stop, before)


def test_a_second_sweep_keeps_the_first_ones_files(cli, refused):
    Path("mine.py").write_text("def tile(problem): return {'extent': [problem['n']], 'tiles': []}")
    command = ["sweep", "custom", "--function", "mine.py:tile", "--target", "chip.json"]

    def saved(sizes):
        result = cli(*command, "--range", sizes, "--trials", 3, "--json")
        return Path(result.json()["failures"][0]["file"])

    files = [saved("n=1:9"), saved("n=5:9"), saved("n=1:9")]
    assert [file.name for file in files] == [f"custom-gap{n}.json" for n in ("", "-2", "")]
    assert [json.loads(file.read_text())["extent"] for file in files] == [[1], [5], [1]]
    assert "name a folder" in refused(*command, "--range", "n=1", "-o", "chip.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("targets >/dev/full", "No space left"),
        ("targets --json >/dev/full", "No space left"),
        ("--help >/dev/full", "No space left"),
        ("targets >&-", "closed"),
        (f"{PLAN} --target named.json", "cannot hold '\\u6607'"),
        ("plan 2>/dev/full", None),
        ("plan 2>&-", None),
    ],
)
def test_a_stream_that_cannot_be_written_gives_exit_code_2(arguments, message):
    Path("named.json").write_text('{"name": "\\u6607", "vector_cores": 2, "ub_bytes": 9999}')
    ended = subprocess.run(
        ["sh", "-c", f'"$0" -m tilery {arguments}', sys.executable],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout) == (2, "")
    assert [message in line for line in ended.stderr.splitlines()] == [True] * bool(message)


@pytest.mark.parametrize("control", ["\n", "\r", "\x1b[2J", "\x9b", "\u2028", "\u202e"])
def test_names_stay_on_one_line_of_plain_text(cli, refused, control):
    name = f"[/bold]{' x' * 300}{control}{SOUND}{control}"
    spelt = name.replace(control, ascii(control)[1:-1])
    plan = {
        "op": "custom",
        "target": {"name": name, "vector_cores": 2, "ub_bytes": 8},
        "axes": [name],
        "extent": [9],
        "buffers": [{"memory": "ub", "name": name, "bytes": 99}, {"memory": name, "bytes": 1}],
        "tiles": [{"core": 0, "begin": [0], "end": [5]}],
    }
    path = Path(f"plan{control}.json")
    path.write_text(json.dumps(plan))
    report = cli("check", path, "--html", "page.html", "--perfetto", "trace.json").out
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    trace = " ".join(f"{key} {text}" for event in events for key, text in event["args"].items())
    for text in (
        report,
        Path("page.html").read_text(),
        trace,
        refused(*PLAN.split(), "--target", name),
    ):
        lines = text.split("\n")
        assert all(line.isprintable() and not line.lstrip().startswith(SOUND) for line in lines)
        assert text.count(SOUND) == text.count(spelt) > 0

"""The installed package, as C and C++ projects see it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tilery

PACKAGE = Path(tilery.__file__).parent
ROOT = Path(__file__).resolve().parents[2]
MANUAL = (ROOT / "docs/c.md").read_text()
PROGRAMS = re.findall(r"^```(c|cpp)\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)

pytestmark = pytest.mark.skipif(
    not (PACKAGE / "include").is_dir(), reason="tilery is not from a wheel"
)


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_the_examples_find_the_python_packages_folder_and_run(tmp_path):
    script = ROOT / "tests/cpp/examples.cmake"
    printed = subprocess.check_output(
        ["cmake", f"-DPREFIX={PACKAGE}", f"-DWORK={tmp_path}", "-P", script], text=True
    )
    assert printed.count("100% tests passed") == 2


@pytest.mark.parametrize(("language", "code"), PROGRAMS, ids=[name for name, _ in PROGRAMS])
def test_a_program_in_the_manual_runs_and_its_assertions_hold(language, code, tmp_path):
    assert "assert(" in code
    source, program, lib = tmp_path / f"main.{language}", tmp_path / "main", PACKAGE / "lib"
    source.write_text(code)
    compiler = {"c": ["cc", "-std=c99"], "cpp": ["c++", "-std=c++20"]}[language]
    link = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-ltilery", "-o", program]
    subprocess.check_call([*compiler, "-Wall", "-Werror", f"-I{PACKAGE}/include", source, *link])
    subprocess.check_call(program)

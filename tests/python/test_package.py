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


@pytest.mark.parametrize("flag", ["-D_GLIBCXX_DEBUG", "-D_GLIBCXX_USE_CXX11_ABI=0"])
def test_a_caller_with_another_standard_library_does_not_link(flag, tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text("#include <tilery/attention.hpp>\nint main() { tilery::plan_attention({}); }")
    build = ["c++", "-std=c++20", "-O2", "-Wl,--gc-sections", flag, f"-I{PACKAGE}/include", source]
    link = [f"-L{PACKAGE}/lib", "-ltilery", "-o", tmp_path / "main"]
    result = subprocess.run([*build, *link], capture_output=True, text=True)
    assert result.returncode != 0
    assert "compile_with_the_same_standard_library_as_tilery" in result.stderr

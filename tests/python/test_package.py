"""The installed package, as C and C++ projects see it."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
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


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_a_c_library_built_with_pkg_config_shares_pythons_copy(cli, tmp_path):
    assert cli("path").out == f"{PACKAGE.resolve()}\n"
    environment = os.environ | {"PKG_CONFIG_PATH": cli("path", "--pkg-config").out.strip()}

    def ask(*questions):
        command = ["pkg-config", *questions, "tilery"]
        return shlex.split(subprocess.check_output(command, env=environment, text=True))

    assert ask("--modversion") == [tilery.__version__]
    source, library = tmp_path / "user.c", tmp_path / "user.so"
    source.write_text(
        "#include <tilery/tilery.h>\nint count(void) { return tilery_num_threads(); }"
    )
    subprocess.check_call(
        ["cc", "-shared", "-fPIC", source, *ask("--cflags", "--libs"), "-o", library]
    )
    assert "[libtilery.so.0]" in subprocess.check_output(["readelf", "-d", library], text=True)

    tilery.set_num_threads(5)
    assert ctypes.CDLL(str(library)).count() == 5
    ctypes.CDLL(str(PACKAGE / "lib/libtilery.so")).tilery_set_num_threads(ctypes.c_int64(3))
    assert tilery.get_num_threads() == 3


def test_without_an_openmp_runtime_the_import_says_what_to_install(tmp_path):
    (tmp_path / "libgomp.so.1").touch()  # The loader gives up on it, as it would on finding none.
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-c", "import tilery"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "apt install libgomp1" in result.stderr.splitlines()[-1]


def test_every_cpp_function_has_a_c_call():
    headers = PACKAGE / "include/tilery"
    in_c = set(re.findall(r"tilery_(?:ascend_)?(\w+)\(", (headers / "tilery.h").read_text()))
    text = "".join(header.read_text() for header in headers.glob("*.hpp"))
    in_cpp = set(re.findall(r"^TILERY_API [^(]*?(\w+)\(", text, re.MULTILINE))
    renamed = {
        "size_of": "dtype_size",
        "name_of": "dtype_name",
        "host_target": "find_target",
        "gpu_target": "find_target",
        "target_names": "target_name",
        "gpu_target_names": "target_name",
        "lut_gguf_types": "lut_gguf_type",
    }
    # In C, an operator's own call takes the plan, a problem is filled in, and no strides are dense.
    needless = {"run", "problem_of", "dense_strides"}
    needless.add("compile_with_the_same_standard_library_as_tilery")
    assert len(in_cpp) > 50
    assert {renamed.get(name, name) for name in in_cpp - needless} - in_c == set()

"""The installed package, as a C++ project sees it."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tilery

PACKAGE = Path(tilery.__file__).parent


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
@pytest.mark.skipif(not (PACKAGE / "include").is_dir(), reason="tilery is not from a wheel")
def test_find_package_works_from_the_python_packages_folder(tmp_path):
    examples = Path(__file__).resolve().parents[2] / "examples"
    subprocess.check_call(
        ["cmake", "-S", examples, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={PACKAGE}"]
    )
    subprocess.check_call(["cmake", "--build", tmp_path, "--target", "attention_example"])
    assert subprocess.check_output(tmp_path / "attention_example") == b"0 findings, out = 2.000\n"

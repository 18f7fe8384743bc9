"""How the tools hang together with the library."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilery
from tilery._tools.operators import COMMANDS

PACKAGE = Path(tilery.__file__).parent


def imports_the_tools(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return any(
        "_tools" in ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)
    )


def test_only_main_and_the_emulators_call_import_the_tools():
    library = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "_tools" not in path.parents]
    importers = {PACKAGE / "__main__.py", PACKAGE / "ascend/_emulate.py"}
    assert set(filter(imports_the_tools, library)) == importers


def test_the_library_alone_loads_neither_pytorch_nor_the_tools():
    script = """
import sys, numpy, tilery
tilery.attention(*[numpy.ones((1, 1, 8), "float32")] * 3)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"tilery._core", "torch", "tilery._torch", "tilery._tools"} == {"tilery._core"}


@pytest.mark.parametrize("name", COMMANDS)
def test_run_takes_every_argument_of_the_librarys_call(name):
    own = set(inspect.signature(getattr(tilery, name)).parameters)
    built_by_the_command = {"plan", "out", "return_lse", "weights", "sparse_map"}
    assert own - built_by_the_command <= set(inspect.signature(COMMANDS[name].run).parameters)


def test_an_option_that_the_tools_never_name_is_a_flag(cli, tmp_path):
    ones = np.ones((1, 2, 1), np.float32)
    np.savez(tmp_path / "in.npz", q=0 * ones, k=ones, v=ones)
    cli("run", "attention", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--sinks", "0.0,-1e9")
    assert np.load(tmp_path / "out.npz")["out"].ravel().tolist() == pytest.approx([0.5, 1])


ADDED = '''
import tilery
from tilery._tools.operators._record import Command, Operator

def run(x, *, times=2):
    """Writes out."""
    return {"out": x * times}

OPERATOR = Operator({"scale": Command(run, tilery.plan_feeds_repeat)})
'''


def test_an_operator_is_one_file_and_needs_no_ascend_rule(tmp_path):
    (tmp_path / "scale.py").write_text(ADDED)
    np.savez(tmp_path / "in.npz", x=[1, 2])
    # As if the file lay in the package's folder.
    script = """
import pkgutil, sys
listing = pkgutil.iter_modules
pkgutil.iter_modules = lambda path: path.append(".") or listing(path)
from tilery._tools.cli.main import main
sys.exit(main("run scale in.npz -o out.npz --times 3".split()))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert np.load(tmp_path / "out.npz")["out"].tolist() == [3, 6]

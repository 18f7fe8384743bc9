import re
from pathlib import Path


def test_the_manuals_example_runs():
    page = Path(__file__).resolve().parents[3] / "docs/gpu.md"
    (code,) = re.findall(r"^```py\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert "assert " in code
    exec(code, {})

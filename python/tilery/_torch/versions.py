"""The oldest releases of the optional libraries. pip enforces them only if their extra is named."""

import importlib
import re

OLDEST = {"torch": "2.4", "transformers": "5.0"}


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def require_recent(library: str) -> None:
    found, oldest = importlib.import_module(library).__version__, OLDEST[library]
    if _release(found) < _release(oldest):
        raise ImportError(
            f"tilery needs {library} {oldest} or later, but {found} is installed; "
            f"run: pip install '{library}>={oldest}'",
            name=library,
        )

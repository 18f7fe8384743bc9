"""What belongs to no one operator."""

from typing import Any

from tilery import _core
from tilery._files.targets import resolve_target


def make_plan(op: str, arguments: dict[str, Any]) -> _core.Plan:
    return _core.plan(op, arguments | {"target": resolve_target(arguments["target"])})


def check(plan_or_dict: _core.Plan | dict[str, Any]) -> list[_core.Finding]:
    """Finds what is wrong with a plan, such as work that is left out or a memory that overflows.

    Args:
        plan_or_dict: A plan, or its JSON form as `Plan.to_dict` gives it.

    Returns:
        The findings. An empty list means that the plan is sound.

    Raises:
        Error: If the dict is not a plan at all, or is too large or too tangled to check.
    """
    return _core.check(plan_or_dict)


def get_num_threads() -> int:
    """Returns how many threads the operators use.

    Until `set_num_threads` is called, that is PyTorch's count or, without PyTorch, OpenMP's.
    """
    return _core.num_threads()


def set_num_threads(n: int) -> None:
    """Sets how many threads the operators use, for the whole process.

    The target `"host"` then has that many cores.

    Args:
        n: From 1 to 1024.

    Raises:
        Error: If `n` is outside that range.
    """
    _core.set_num_threads({"n": n})

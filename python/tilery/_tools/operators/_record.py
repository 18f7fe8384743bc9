"""What an operator tells the tools about itself."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tilery
from tilery._ops._types import Target
from tilery._tools.bench.workload import Workload
from tilery._tools.files.tensors import Tensors
from tilery._tools.sweep.shapes import Problem, Shapes

# Beside the plan: the inputs for a replay that the plan's problem does not hold.
PlanAndInputs = tuple[tilery.Plan, dict[str, Any]]

FileWorkloads = Callable[[list[Path], Namespace], list[Workload]]


@dataclass(frozen=True)
class Command:
    """`tilery run NAME` and `tilery plan NAME`. The two functions' docstrings are their help."""

    # Its parameters are filled from the file's tensors, and the keyword-only ones from flags too.
    run: Callable[..., Tensors]
    # Its keyword-only parameters are flags.
    plan: Callable[..., tilery.Plan | PlanAndInputs]
    # Where the vendor's rule tiles only one stage of this: from the problem to our plan of that.
    compared_stage: Callable[[Problem, Target], tilery.Plan] | None = None


@dataclass(frozen=True)
class FileFlag:
    """A flag of `tilery bench` that makes workloads from the user's files."""

    name: str
    help: str
    workloads: FileWorkloads
    gpu_workloads: FileWorkloads | None = None
    add_options: Callable[[ArgumentParser], None] | None = None


@dataclass(frozen=True)
class Vendor:
    """The operator's Ascend rule."""

    form: Callable[[Problem], Problem]  # From our plan's problem to the vendor's.
    example: Problem  # In the vendor's form, for the benchmark ...
    chip: str = "Ascend950PR_9589"  # ... on this chip.
    shapes: Shapes | None = None  # What `tilery sweep` draws.


@dataclass(frozen=True)
class Operator:
    commands: dict[str, Command]
    # Both are empty by default. The GPU's need PyTorch, so they import their module when called.
    workloads: Callable[[], list[Workload]] = list
    gpu_workloads: Callable[[], list[Workload]] = list
    files: FileFlag | None = None
    # By the name of another operator's flag: what its files give when this operator is named.
    borrowed_files: dict[str, FileWorkloads] = field(default_factory=dict)
    vendor: Vendor | None = None

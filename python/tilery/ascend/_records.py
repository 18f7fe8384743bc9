from dataclasses import dataclass, replace
from typing import Any

from tilery import _core
from tilery._files.targets import resolve_target
from tilery._ops._types import Target


@dataclass(kw_only=True)
class Record:
    """All that a tiling function hands to the runtime.

    `fields` are the members of the kernel's struct, by the vendor's names. The matmul's are nested
    by part, and those left out are 0.
    """

    block_dim: int
    tiling_key: int
    workspace_bytes: int
    fields: dict[str, Any]

    def to_bytes(self) -> bytes:
        """Exactly what the device kernel reads."""
        return _core.ascend_encode({"record": vars(self)})


def decode(
    op: str, data: bytes, *, block_dim: int = 0, tiling_key: int = 0, workspace_bytes: int = 0
) -> Record:
    """The reverse of `Record.to_bytes`. The three keywords are what the bytes do not hold."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise _core.Error(f"ascend: data is a {type(data).__name__}, but must be bytes")
    record = Record(**_core.ascend_decode({"op": op}, bytes(data)))
    return replace(
        record, block_dim=block_dim, tiling_key=tiling_key, workspace_bytes=workspace_bytes
    )


def tiling(op: str, problem: dict[str, Any], target: Target, *, repair: bool = True) -> Record:
    """The vendor rule's record.

    Where that would be faulty, this gives a sound one instead or, if the format can hold none,
    raises an Error that names the nearest problem that tiles. `repair=False` gives the rule's
    own, faults and all.
    """
    arguments = {"op": op, "problem": problem, "target": resolve_target(target), "repair": repair}
    return Record(**_core.ascend_tiling(arguments, 1))


def outputs(op: str, problem: dict[str, Any]) -> list[dict[str, Any]]:
    """Each output's "dtype" and "shape"."""
    return _core.ascend_outputs(locals())


def walk(op: str, problem: dict[str, Any], target: Target, record: Record) -> _core.Expansion:
    if not isinstance(record, Record):
        raise _core.Error(f"ascend: record is a {type(record).__name__}, but must be a Record")
    return _core.Expansion(
        {"op": op, "problem": problem, "target": resolve_target(target), "record": vars(record)}
    )


def check(op: str, problem: dict[str, Any], target: Target, record: Record) -> list[_core.Finding]:
    """Where the device kernel would go wrong on a record, whoever made it."""
    return walk(op, problem, target, record).findings


def advice(op: str, problem: dict[str, Any], target: Target, record: Record) -> list[str]:
    """Where the kernel would only waste time: idle cores, thin slices, repeated blocks."""
    return walk(op, problem, target, record).advice


def expand(op: str, problem: dict[str, Any], target: Target, record: Record) -> dict[str, Any]:
    """The tiles that the kernel would walk, in the JSON form of a plan."""
    return walk(op, problem, target, record).to_dict()

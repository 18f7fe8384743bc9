from dataclasses import dataclass, replace
from typing import Any

from tilery import _core
from tilery._files.targets import resolve_target
from tilery._ops._types import Target


@dataclass(kw_only=True)
class Record:
    """All that a tiling function hands to Ascend's runtime.

    Attributes:
        block_dim: How many blocks are launched. A block is one instance of the kernel.
        tiling_key: The number that selects a variant of the kernel.
        workspace_bytes: The main memory that the kernel needs as scratch space.
        fields: The members of the kernel's struct, by the vendor's names. The matmul's are nested
            by part, and those left out are 0.
    """

    block_dim: int
    tiling_key: int
    workspace_bytes: int
    fields: dict[str, Any]

    def to_bytes(self) -> bytes:
        """Returns the fields as the bytes that the device's kernel reads.

        Raises:
            Error: If the fields are not those of an operator's struct, or a value does not fit.
        """
        return _core.ascend_encode({"record": vars(self)})


def decode(
    op: str, data: bytes, *, block_dim: int = 0, tiling_key: int = 0, workspace_bytes: int = 0
) -> Record:
    """Reverses `Record.to_bytes`. The bytes hold only the fields, so the keywords give the rest.

    Args:
        op: The operator's name, as in `tiling`.
        data: The bytes of the kernel's struct.
        block_dim: Copied into the record.
        tiling_key: Copied into the record.
        workspace_bytes: Copied into the record.

    Raises:
        Error: If `op` is unknown, or `data` is not bytes of the struct's size.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise _core.Error(f"ascend: data is a {type(data).__name__}, but must be bytes")
    record = Record(**_core.ascend_decode({"op": op}, bytes(data)))
    return replace(
        record, block_dim=block_dim, tiling_key=tiling_key, workspace_bytes=workspace_bytes
    )


def tiling(op: str, problem: dict[str, Any], target: Target, *, repair: bool = True) -> Record:
    """Makes the record that the vendor's rule gives for a problem.

    Args:
        op: `"attention"`, `"lut_matmul"`, `"sparse_conv3d"`, `"dispatch_layout"` or
            `"feeds_repeat"`.
        problem: Its sizes and attributes. The manual's page on Ascend lists the keys.
        target: An Ascend chip, as a name, an `.ini` or `.json` file, or a dict.
        repair: Where the rule's record would be faulty, give a sound one. With `False` you get the
            rule's own, faults and all.

    Raises:
        Error: If the problem is invalid, or no sound record exists. The message then names the
            nearest problem that tiles. With `repair=False`, if the rule itself refuses or crashes.
    """
    arguments = {"op": op, "problem": problem, "target": resolve_target(target), "repair": repair}
    return Record(**_core.ascend_tiling(arguments, 1))


def outputs(op: str, problem: dict[str, Any]) -> list[dict[str, Any]]:
    """Infers an operator's outputs.

    Args:
        op: The operator's name, as in `tiling`.
        problem: As in `tiling`.

    Returns:
        A dict for each output, with its `"dtype"` and `"shape"`.

    Raises:
        Error: If the problem is invalid.
    """
    return _core.ascend_outputs(locals())


def walk(op: str, problem: dict[str, Any], target: Target, record: Record) -> _core.Expansion:
    if not isinstance(record, Record):
        raise _core.Error(f"ascend: record is a {type(record).__name__}, but must be a Record")
    return _core.Expansion(
        {"op": op, "problem": problem, "target": resolve_target(target), "record": vars(record)}
    )


def check(op: str, problem: dict[str, Any], target: Target, record: Record) -> list[_core.Finding]:
    """Finds where the device's kernel would go wrong on a record, whoever made it.

    Args:
        op: The operator's name, as in `tiling`.
        problem: As in `tiling`.
        target: As in `tiling`.
        record: The record to judge.

    Returns:
        The findings. An empty list means that the record is sound.

    Raises:
        Error: If the problem is invalid, or the record is malformed or has over 2,000,000 tiles.
    """
    return walk(op, problem, target, record).findings


def advice(op: str, problem: dict[str, Any], target: Target, record: Record) -> list[str]:
    """Remarks on what is no fault of a record, such as idle cores or thin slices.

    It takes the arguments of `check`, and raises the same errors.

    Returns:
        A sentence for each remark.
    """
    return walk(op, problem, target, record).advice


def expand(op: str, problem: dict[str, Any], target: Target, record: Record) -> dict[str, Any]:
    """Lists the tiles that the device's kernel would walk for a record.

    It takes the arguments of `check`, and raises the same errors.

    Returns:
        The tiles, in the JSON form of a plan.
    """
    return walk(op, problem, target, record).to_dict()

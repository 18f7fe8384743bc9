"""A tiling's bytes, as fields by name."""

import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilery._tools.emulate import toolchain

# {"name", "size", "members"}, as cann/runner/host/tiling_def.cpp describes a class.
Layout = dict[str, Any]

_ENTRY = re.compile(r"^ <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)\n((?:  .*\n)*)", re.M)
_ATTRIBUTE = re.compile(r"DW_AT_(\w+)\s*: (?:\(.*\):? )?(.*)")
_RECORDS = ("structure_type", "class_type", "union_type")
_KINDS = {"2": "b", "4": "f", "5": "i", "6": "i"}  # By DWARF's encoding. The rest are unsigned.


class _DebugInfo:
    """The types of a module, from readelf's listing."""

    def __init__(self, module: Path) -> None:
        listing = toolchain.run_tool("readelf", ["--debug-dump=info", module]).stdout
        self._entries = _ENTRY.findall(listing)
        self._index = {int(entry[1], 16): i for i, entry in enumerate(self._entries)}

    def _attributes(self, i: int) -> dict[str, str]:
        return dict(_ATTRIBUTE.findall(self._entries[i][3]))

    def _children(self, i: int, *tags: str) -> Iterator[dict[str, str]]:
        depth = int(self._entries[i][0])
        for j in range(i + 1, len(self._entries)):
            if int(self._entries[j][0]) <= depth:
                return
            if int(self._entries[j][0]) == depth + 1 and self._entries[j][2] in tags:
                yield self._attributes(j)

    def _type(self, attributes: dict[str, str]) -> dict[str, Any]:
        i = self._index[int(attributes["type"].split(">")[0].removeprefix("<"), 16)]
        tag, own = self._entries[i][2], self._attributes(i)
        if tag in _RECORDS:
            nested = self.layout(i)
            return {"kind": "s", "size": nested["size"], "count": 0, "nested": nested}
        if tag == "array_type":
            element, bounds = self._type(own), self._children(i, "subrange_type")
            count = math.prod(int(bound.get("upper_bound", "-1"), 0) + 1 for bound in bounds)
            return element | {"count": count * max(element["count"], 1)}
        if "byte_size" not in own:  # A typedef or a qualifier.
            return self._type(own)
        kind = _KINDS.get(own.get("encoding", "7").split()[0], "u")
        return {"kind": kind, "size": int(own["byte_size"], 0), "count": 0, "nested": None}

    def layout(self, i: int) -> Layout:
        own, members = self._attributes(i), []
        for member in self._children(i, "member", "inheritance"):
            if "declaration" in member or "bit_size" in member:
                continue
            offset, its_type = int(member.get("data_member_location", "0"), 0), self._type(member)
            if "name" in member:
                members.append({"name": member["name"], "offset": offset, **its_type})
            elif its_type["nested"]:  # A base class, or an anonymous union.
                inner = its_type["nested"]["members"]
                members += [each | {"offset": offset + each["offset"]} for each in inner]
        return {
            "name": own.get("name"),
            "size": int(own.get("byte_size", "0"), 0),
            "members": members,
        }

    def records(self, size: int) -> Iterator[tuple[str, int]]:
        for i, (_, _, tag, _) in enumerate(self._entries):
            if (
                tag in _RECORDS
                and int((own := self._attributes(i)).get("byte_size", "-1"), 0) == size
            ):
                yield own.get("name", ""), i


def find_plain_struct(module: Path, name: str | None, size: int) -> Layout | None:
    """The struct of this name and size. Without a name: the only tiling struct of this size."""
    info = _DebugInfo(module)
    found = dict(info.records(size))
    bare = name and name.partition("<")[0].rpartition("::")[2]
    places = [
        i
        for own, i in found.items()
        if (own.partition("<")[0] == bare if bare else re.search(r"(?i)tiling(_?data)?$", own))
    ]
    return info.layout(places[0]) if len(places) == 1 else None


def _decode_member(member: dict[str, Any], data: bytes, offset: int) -> Any:
    raw = data[offset : offset + member["size"]]
    if member["kind"] == "s":
        return decode(member["nested"], raw)
    if member["kind"] == "f" and len(raw) in (4, 8):
        return struct.unpack("<f" if len(raw) == 4 else "<d", raw)[0]
    number = int.from_bytes(raw, "little", signed=member["kind"] == "i")
    return bool(number) if member["kind"] == "b" else number


def decode(layout: Layout, data: bytes) -> dict[str, Any]:
    fields = {}
    for member in layout["members"]:
        offsets = (member["offset"] + i * member["size"] for i in range(max(member["count"], 1)))
        values = [_decode_member(member, data, offset) for offset in offsets]
        fields[member["name"]] = values if member["count"] else values[0]
    return fields


def flatten(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
            yield from flatten({f"{name}[{i}]": each for i, each in enumerate(value)}, prefix)
        else:
            yield prefix + name, value

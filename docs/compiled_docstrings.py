"""A Griffe extension. The compiled classes have their types in a stub, but their words in C++."""

import re
from typing import Any

import griffe

import tilery

SIGNATURE = re.compile(r"\A\w+\(.*\n*")  # nanobind puts it first.


class CompiledDocstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name in tilery.__all__:
            exported = pkg.members[name]
            if not exported.is_alias or not exported.target_path.startswith("tilery._core."):
                continue
            stub, real = exported.final_target, getattr(tilery, name)
            if stub.is_class:
                stub.docstring = griffe.Docstring(real.__doc__, parent=stub, parser="google")
                for key, member in stub.members.items():
                    words = SIGNATURE.sub("", getattr(real, key).__doc__ or "")
                    member.docstring = griffe.Docstring(words, parent=member, parser="google")

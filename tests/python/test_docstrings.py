"""The manual's reference is generated from these docstrings."""

import dataclasses
import importlib
import inspect
import re
import textwrap

import pytest

PUBLIC_MODULES = [
    "tilery",
    "tilery.nn",
    "tilery.torch_ops",
    "tilery.compat",
    "tilery.compat.deep_ep",
    "tilery.compat.flash_attn",
    "tilery.compat.spconv",
    "tilery.compat.transformers",
]


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "tilery"


def members_of(path, kind):
    """The public methods and properties that tilery defines, also in a private base."""
    for base in filter(is_ours, kind.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, staticmethod | classmethod):
                member = member.__func__
            is_called = callable(member) and not inspect.isclass(member)
            if not name.startswith("_") and (is_called or isinstance(member, property)):
                yield f"{path}.{name}", member


def public_things(module):
    """Each (name, object) of a module's `__all__`, and of the modules and classes there."""
    yield module.__name__, module
    for name in getattr(module, "__all__", ()):
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(thing):
            if thing.__name__.startswith(f"{module.__name__}."):
                yield from public_things(thing)
        elif inspect.isclass(thing) and is_ours(thing):
            yield path, thing
            yield from members_of(path, thing)
        elif callable(thing):
            yield path, thing


def own_docstring(thing):
    """Not a base's, nor the signature that nanobind or `dataclass` writes in its place."""
    text = (vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__) or ""
    return inspect.cleandoc(re.sub(r"\A\w*\(.*\)( -> .*)?(\n|\Z)", "", text))


def documented(thing, section):
    found = re.search(rf"^{section}:\n((?: .*\n?)+)", own_docstring(thing), re.MULTILINE)
    entries = re.findall(r"^(\S[^:\n]*)", textwrap.dedent(found[1]), re.MULTILINE) if found else []
    return [entry.lstrip("*") for entry in entries]


def parameters_of(thing):
    if type(thing).__module__ == "nanobind":
        return re.findall(r"[(,] ?(\w+)", thing.__doc__.partition("\n")[0])
    return inspect.signature(thing).parameters


def stray_names(thing):
    stray = [name for name in documented(thing, "Args") if name not in parameters_of(thing)]
    if dataclasses.is_dataclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)]
        stray += [name for name in documented(thing, "Attributes") if name not in fields]
    return stray


@pytest.fixture(params=PUBLIC_MODULES)
def things(request):
    if request.param not in ("tilery", "tilery.compat"):
        pytest.importorskip("torch")
    if request.param.endswith("transformers"):
        pytest.importorskip("transformers")
    return list(public_things(importlib.import_module(request.param)))


def test_every_public_name_has_a_docstring_of_its_own(things):
    assert len(things) > 1
    assert [name for name, thing in things if not own_docstring(thing)] == []


def test_every_documented_argument_is_in_the_signature(things):
    assert {name: stray for name, thing in things if (stray := stray_names(thing))} == {}


def test_a_generated_or_inherited_docstring_does_not_count():
    @dataclasses.dataclass
    class Generated:
        size: int

    class Inherited(dict):
        pass

    assert own_docstring(Generated) == own_docstring(Inherited) == ""


def test_a_renamed_argument_is_noticed():
    def scale(x, factor):
        """Scales.

        Args:
            x: An array. This entry runs on
                to a second line: which names nothing.
            by: A number.

        Raises:
            Error: Never.
        """

    assert stray_names(scale) == ["by"]

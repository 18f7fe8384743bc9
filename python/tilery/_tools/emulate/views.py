"""An emulation in the terminal, and as a page."""

import math
from collections.abc import Iterator
from typing import Any

from rich.table import Table

from tilery._tools.emulate.fields import flatten
from tilery._tools.emulate.results import Emulation
from tilery._tools.show import page, picture, words
from tilery._tools.show.console import new_table
from tilery._tools.show.escape import as_html

Rows = list[list[str]]

NO_KERNEL = "No kernel ran: the folder has host sources alone."

_MAX_VALUES = 12
_MAX_LOAD_ROWS = 12
_TENSOR_HEADINGS = ("tensor", "role", "dtype", "shape")
_FIELD_HEADINGS = ("tiling field", "value")
_LOAD_HEADINGS = ("blocks", ">bytes in", ">bytes out", ">vector bytes", ">scalar accesses")


def _title(emulation: Emulation) -> str:
    return f"{emulation.op} on {emulation.target}"


def _launch(emulation: Emulation) -> str:
    return (
        f"key {emulation.tiling_key}, block dim {emulation.block_dim}, "
        f"workspace {emulation.workspace_bytes} bytes"
    )


def _tensor_rows(emulation: Emulation) -> Rows:
    return [[t["name"], t["role"], t["dtype"], str(t["shape"])] for t in emulation.tensors]


def _value(value: Any) -> str:
    if not isinstance(value, list):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    more = [f"... ({len(value)} in all)"] * (len(value) > _MAX_VALUES)
    return ", ".join([*map(_value, value[:_MAX_VALUES]), *more])


def _field_rows(emulation: Emulation) -> Rows:
    rows = [[name, _value(value)] for name, value in flatten(emulation.fields)]
    data = emulation.tiling_data
    return rows or [[f"{len(data)} unnamed bytes", data[:64].hex(" ", -4)]] * bool(data)


def _ledger_rows(emulation: Emulation) -> Rows:
    buffers = emulation.buffers
    used = sum(buffer["copies"] * buffer["bytes"] for buffer in buffers)
    items = " + ".join(f"{b['name']} {b['copies']} x {b['bytes']}" for b in buffers)
    return [["UB", str(used), str(emulation.ub_bytes), items or "none"]] * bool(emulation.loads)


def _load_rows(emulation: Emulation) -> Rows:
    """Neighbours with the same load share a row."""
    rows: Rows = []
    for block, load in enumerate(emulation.loads):
        cells = [f"{value:,}" for value in load.values()]
        if rows and rows[-1][1:] == cells:
            rows[-1][0] = f"{rows[-1][0].partition('-')[0]}-{block}"
        else:
            rows.append([str(block), *cells])
    return rows


def _verdict(emulation: Emulation) -> list[str]:
    lines = [f"{finding.kind}: {finding.message}" for finding in emulation.findings]
    if emulation.ok and not emulation.kernel_ran:
        lines = [f"No findings in the tiling. {NO_KERNEL}"]
    elif emulation.ok:
        lines = [
            "No findings"
            + (", and the outputs match the reference." if emulation.compared else ".")
        ]
    return lines + [f"advice: {advice}" for advice in emulation.advice]


def describe(emulation: Emulation) -> Iterator[Table | str]:
    is_tiled = emulation.block_dim is not None
    yield _title(emulation) + (f": {_launch(emulation)}" if is_tiled else "")
    loads = _load_rows(emulation)
    for headings, rows in (
        (_TENSOR_HEADINGS, _tensor_rows(emulation)),
        (_FIELD_HEADINGS, _field_rows(emulation)),
        (words.LEDGER_HEADINGS, _ledger_rows(emulation)),
        (_LOAD_HEADINGS, loads[:_MAX_LOAD_ROWS]),
    ):
        if rows:
            yield ""
            yield new_table(headings, rows)
    if len(loads) > _MAX_LOAD_ROWS:
        yield f"... and {len(loads) - _MAX_LOAD_ROWS} more rows; --json gives them all"
    yield ""
    yield from (f"printed: {line}" for line in emulation.printed.splitlines())
    yield from _verdict(emulation)


def _draw_writes(emulation: Emulation) -> Iterator[str]:
    for tensor in emulation.tensors:
        if tensor["role"] == "output" and (spans := emulation.written.get(tensor["name"])):
            tiles = [{"core": s["block"], "begin": [s["begin"]], "end": [s["end"]]} for s in spans]
            extent = [math.prod(tensor["shape"])]
            plan = {"op": "custom", "axes": [tensor["name"]], "extent": extent, "tiles": tiles}
            yield from picture.draw_work(plan)


def make_page(emulation: Emulation) -> str:
    verdict = "".join(f"<li>{as_html(line)}</li>" for line in _verdict(emulation))
    body = f'<h3>Findings</h3><ul class="{"sound" if emulation.ok else "faulty"}">{verdict}</ul>'
    if loads := [load["bytes_in"] + load["bytes_out"] for load in emulation.loads]:
        body += (
            f"<h3>Bytes that each block copies</h3>{picture.draw_loads(loads, max(loads))}"
            f"<h3>Outputs, coloured by block</h3>{''.join(_draw_writes(emulation))}"
            "<h3>Memory of each block, in bytes</h3>"
            f"{page.table(words.LEDGER_HEADINGS, _ledger_rows(emulation))}"
        )
    tiling = f"<h3>Tensors</h3>{page.table(_TENSOR_HEADINGS, _tensor_rows(emulation))}"
    if emulation.block_dim is not None:
        tiling += f"<h3>Tiling</h3><p>{_launch(emulation)}</p>"
        tiling += page.table(_FIELD_HEADINGS, _field_rows(emulation))
    return page.frame(
        _title(emulation),
        f"<main><section>{body}</section><section>{tiling}</section></main>",
        "Emulated on a CPU, not run on an NPU. Hatching marks what no block wrote.",
    )

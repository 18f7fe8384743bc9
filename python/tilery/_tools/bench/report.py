"""Results as a table and as a chart."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from tilery._core import Error
from tilery._files.access import replacing
from tilery._tools.bench.measure import PeerResult, Result
from tilery._tools.show.console import new_table
from tilery._tools.show.escape import printable

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def _fastest_peer(result: Result) -> PeerResult | None:
    return min(result.peers, key=lambda peer: peer.seconds, default=None)


def _row(result: Result) -> list[str]:
    scale, prefix = next(
        (s, p)
        for s, p in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
        if result.rate >= s or p == "k"
    )
    peer = _fastest_peer(result)
    return [
        f"{result.op} {result.workload}",
        result.kernel + (f" +{len(result.other_kernels)}" if result.other_kernels else ""),
        _duration(result.seconds),
        f"{result.rate / scale:.{2 if prefix == 'T' else 1}f} {prefix}{result.unit}",
        f"{result.share:.0%} {'+'.join(result.ceilings)}" if result.share else "",
        (f"{result.error:.1e}" if result.error else "exact") + ("" if result.ok else " FAILED"),
        f"{peer.seconds / result.seconds:5.2f}x {peer.name}" if peer else "",
    ]


def make_table(results: Sequence[Result]) -> Table:
    headings = ["workload", "kernel", ">time", ">rate", ">share of ceiling", ">error"]
    if any(result.peers for result in results):
        headings.append("speed-up over the fastest peer")
    return new_table(headings, (_row(result)[: len(headings)] for result in results))


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise Error(f"{path}: a plot's name must end in one of {', '.join(_PLOT_SUFFIXES)}")


def write_plot(results: Sequence[Result], path: Path, title: str) -> None:
    from matplotlib.figure import Figure  # Slow to import, and seldom needed.

    results = [result for result in results if result.share]
    figure = Figure(figsize=(9, 1.4 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(results)), [100 * r.share for r in results], 0.7, label="tilery")
    peers = {
        row: 100 * result.share * result.seconds / peer.seconds
        for row, result in enumerate(results)
        if (peer := _fastest_peer(result))
    }
    if peers:
        axes.barh(list(peers), list(peers.values()), 0.3, label="fastest peer")
        figure.legend(loc="outside lower right", ncols=2)
    names = [printable(f"{result.op} {result.workload}") for result in results]
    axes.set_yticks(range(len(results)), names, parse_math=False)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.axvline(100, color="grey", linestyle=":")
    axes.set_xlabel("share of this machine's ceiling (%)")
    axes.set_title(printable(title), parse_math=False)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)

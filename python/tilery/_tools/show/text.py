"""Reviews in the terminal."""

from collections.abc import Iterator, Sequence

from rich.table import Table

from tilery._tools.show import words
from tilery._tools.show.console import new_table
from tilery._tools.show.review import Review

_MAX_TILES = 40


def _tiles(review: Review) -> Iterator[Table | str]:
    tiles = review.plan["tiles"]
    rows = [[str(t["core"]), *words.spans_of(t), f"{t['cost']:,.0f}"] for t in tiles[:_MAX_TILES]]
    yield new_table([">core", *review.plan["axes"], ">cost"], rows)
    if len(tiles) > _MAX_TILES:
        yield f"... and {len(tiles) - _MAX_TILES:,} more tiles; --json gives them all"
    yield ""


def describe(reviews: Sequence[Review], *, with_tiles: bool) -> Iterator[Table | str]:
    yield words.title_of(reviews[0])
    yield ""
    if with_tiles:
        yield from _tiles(reviews[0])
    yield new_table(["", *(f">{r.label}" for r in reviews)], words.figure_rows(reviews))
    for review in reviews:
        yield ""
        if len(reviews) > 1:
            yield f"{review.label}:"
        if review.ledger:
            yield new_table(words.LEDGER_HEADINGS, words.ledger_rows(review))
            yield ""
        yield from words.verdict_lines(review)

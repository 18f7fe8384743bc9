"""A MkDocs hook. It brings into the site what the manual links to outside this folder."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def _place_of(path: str) -> str:
    """From a path in the repository to one in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return TOP_PAGES.get(path, f"source/{path}.md")


def _listing(path: str) -> str:
    whole = ROOT / path
    parts = (
        sorted(part for part in whole.rglob("*") if part.is_file()) if whole.is_dir() else [whole]
    )
    return "".join(
        f"# {part.relative_to(ROOT)}\n\n````{part.suffix[1:]}\n{part.read_text()}````\n\n"
        for part in parts
    )


def on_files(files: Files, config: Any) -> Files:
    sources = set()

    def relinked(path: str) -> str:
        def in_site(link: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
            if _place_of(target).startswith("source/"):
                sources.add(target)
            return posixpath.relpath(_place_of(target), posixpath.dirname(_place_of(path)) or ".")

        return LINK.sub(in_site, (ROOT / path).read_text())

    for page in files.documentation_pages():
        page.content_string = relinked(f"docs/{page.src_uri}")
    for path, place in TOP_PAGES.items():
        files.append(File.generated(config, place, content=relinked(path)))
    for path in sources:
        unlisted = InclusionLevel.NOT_IN_NAV
        files.append(
            File.generated(config, _place_of(path), content=_listing(path), inclusion=unlisted)
        )
    return files

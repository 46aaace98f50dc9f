"""These are MkDocs' hooks. The site has the repository's own layout, so a link works in both."""

import posixpath
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from pygments.lexers import LEXERS

sys.path.insert(0, str(Path(__file__).parent.parent))  # The pages describe this checkout.

from website import reference
from website.entries import ROOT, SOURCES

_LINK = re.compile(r"(?<=\]\()([\w./-]+)(?=(#[\w-]*)?\))")
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
_LANGUAGES = {".py": "python", ".c": "c", ".h": "c", ".mlir": "mlir", ".toml": "toml"}

LEXERS["MlirLexer"] = ("website.mlir", "MLIR", ("mlir",), (), ())


def on_files(files: Files, config: MkDocsConfig) -> Files:
    written = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/**/*.md")]
    # The reference pages say all that the entries do, so a search leads there.
    pages = {_name(path): _UNSEARCHED * (path in SOURCES) + path.read_text() for path in written}
    pages |= reference.pages()
    pages[_name(reference.OVERVIEW)] = reference.overview()
    config.nav = _navigation(pages)
    linked: set[Path] = set()
    for name, text in pages.items():
        text = _with_links_to_listings(name, text, linked)
        files.append(File.generated(config, name, content=text))
    for path in linked:
        if path.suffix in (".png", ".svg"):
            files.append(File.generated(config, _name(path), abs_src_path=str(path)))
        else:
            name, unlisted = f"{_name(path)}.md", InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, name, content=_listing(path), inclusion=unlisted))
    return files


def _name(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def _with_links_to_listings(page: str, text: str, linked: set[Path]) -> str:
    """Adds to `linked` the files and folders that the page names, other than pages."""

    def to_listing(link: re.Match[str]) -> str:
        path = ROOT / posixpath.normpath(posixpath.join(posixpath.dirname(page), link[1]))
        if path.suffix == ".md" or not path.exists():
            return link[1]
        linked.add(path)
        return link[1] if path.suffix in (".png", ".svg") else f"{link[1].rstrip('/')}.md"

    return _LINK.sub(to_listing, text)


def _listing(path: Path) -> str:
    """Returns a page that shows a file, or the files of a folder."""
    parts = [f"{_UNSEARCHED}# {_name(path)}"]
    for file in sorted(path.glob("*.*")) if path.is_dir() else [path]:
        parts += [f"## {file.name}"] * (file is not path)
        language = _LANGUAGES.get(file.suffix, "text")
        parts.append(f"````{language}\n{file.read_text()}````")
    return "\n\n".join(parts)


def _navigation(pages: dict[str, str]) -> list[Any]:
    def under(folder: str, order: Iterable[str]) -> list[str]:
        """Returns the folder's pages, beginning with those in `order`."""
        names = dict.fromkeys([*order, *sorted(pages)])
        return [name for name in names if name in pages and posixpath.dirname(name) == folder]

    table_of_pages = [link for link, _ in _LINK.findall(pages["README.md"].split("## Pages")[-1])]
    generated = [name for name in pages if name.startswith(reference.FOLDER)]
    return [
        {"Overview": "README.md"},
        {"Manual": under("docs", table_of_pages)},
        {"Specification": under("spec", ["spec/tutorial.md", *table_of_pages])},
        {"Reference": [_name(reference.OVERVIEW), *generated]},
        {"Ops by family": list(map(_name, SOURCES))},
    ]

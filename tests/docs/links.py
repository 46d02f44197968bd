#!/usr/bin/env python3
"""Checks that every link between the project's Markdown files leads to a file, and to a heading if it names one.

It also checks that each path into the source that a page names, such as `engine/src/lib.rs`, exists.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page: Path) -> str:
    """The page without its code blocks, in which a `#` starts no heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists():
            yield f"{link}: there is no such file"
        elif anchor and anchor not in anchors(target):
            yield f"{link}: that page has no such heading"
    for path in re.findall(r"`(?:crates/)?([a-z]+/src/[\w/.]*)`", prose(page)):
        if not (ROOT / "crates" / path).exists():
            yield f"{path}: there is no such file under crates/"


def main() -> int:
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    problems = [f"{page.relative_to(ROOT)}: {problem}" for page in pages for problem in broken_links(page)]
    print("\n".join(problems) or f"The links of {len(pages)} pages are whole.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

"""A Sphinx extension that makes the site's navigation from the sections of docs/index.md.

Each section lists the pages to which it links. Sphinx warns of a page that is in none.
"""

import re
from pathlib import Path

from sphinx.application import Sphinx

# This matches the path in a link to a page, without its ending.
LINKED_PAGE = re.compile(r"\]\(([^)#:]+)\.md\)")

# These sections also take in any page of their folder to which the index has no link.
FOLDERS = {"Tutorials": "tutorials", "How it works": "how-it-works", "Reference": "reference"}


def setup(app: Sphinx) -> None:
    app.connect("source-read", _append_navigation)


def _append_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page != app.config.root_doc:
        return
    linked = {}
    for section in source[0].split("\n## ")[1:]:
        title, _, text = section.partition("\n")
        linked[title] = LINKED_PAGE.findall(text)

    docs = Path(app.confdir)
    for title, folder in FOLDERS.items():
        pages = [f"{folder}/{path.stem}" for path in sorted((docs / folder).glob("*.md"))]
        linked[title] = [*linked.get(title, []), *pages]

    for title, pages in linked.items():
        entries = "\n".join(dict.fromkeys(pages))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{entries}\n```\n"

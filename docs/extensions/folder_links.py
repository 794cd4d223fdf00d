"""A Sphinx extension that turns a link to a folder into plain text, since the site has no folders.

A link to a folder that does not exist is left alone, so Sphinx reports it.
"""

import re

from sphinx.application import Sphinx

LINK = re.compile(r"\[(?P<text>[^\]]+)\]\((?P<path>[^)#:\s]+)\)")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _unlink_folders)


def _unlink_folders(app: Sphinx, page: str, source: list[str]) -> None:
    page_folder = (app.srcdir / page).parent

    def on_site(link: re.Match[str]) -> str:
        return link["text"] if (page_folder / link["path"]).is_dir() else link[0]

    source[0] = LINK.sub(on_site, source[0])

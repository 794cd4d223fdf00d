"""The settings of Sphinx, with which `make docs` builds the manual's site.

The source folder is the repository's root, so a link that leaves docs/ works on the site too.
"""

import sys
from pathlib import Path

import daskclust

sys.path.append(str(Path(__file__).parent / "extensions"))

project = "daskclust"
release = daskclust.__version__

root_doc = "docs/index"
include_patterns = ["docs/**.md", "README.md", "CHANGELOG.md", "deploy/README.md"]
# Without this, Sphinx would look through every virtual environment.
exclude_patterns = [".*", "site"]

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "command_help",
    "folder_links",
    "navigation",
]

# Headings get the anchors that GitHub gives them, so that one link works in both places.
myst_heading_anchors = 4
# Typographic dashes would spoil flags such as --seed.
smartquotes = False

default_role = "literal"
# scikit-learn adds these methods to every estimator, and its own manual describes them.
autodoc_default_options = {
    "exclude-members": "set_fit_request, set_partial_fit_request, set_predict_request, "
    "set_score_request"
}
autodoc_member_order = "bysource"
# The docstrings give the types in words.
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"daskclust {release}"
html_show_copyright = False

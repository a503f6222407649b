"""Sphinx's settings for the manual."""

from importlib.metadata import version as installed_version
from typing import Any

from sphinx.application import Sphinx

project = "sparsemlp"
release = installed_version(project)
root_doc = "contents"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,Sequence,dict"}
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = project
html_show_copyright = False


def skip_inherited(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """scikit-learn's own methods have docstrings that link into its manual."""
    return True if str(getattr(member, "__module__", "")).startswith("sklearn") else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_inherited)

"""Sphinx settings for the manual."""

import shutil
from importlib.metadata import version as installed_version
from pathlib import Path

project = "ntsc"
author = "The ntsc developers"
copyright = "2027, the ntsc developers"
release = installed_version("ntsc")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_rtype = False

# Sphinx reads nothing outside its own folder. The notebooks are shown with their stored outputs.
docs = Path(__file__).parent
shutil.rmtree(docs / "generated", ignore_errors=True)
shutil.copytree(docs.parent / "tutorials", docs / "generated", ignore=shutil.ignore_patterns(".*", "*.py"))
nb_execution_mode = "off"

html_theme = "sphinx_book_theme"
html_title = "ntsc"

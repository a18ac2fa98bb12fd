"""Sphinx settings for the manual."""

from importlib.metadata import version as installed_version

project = "ntsc"
author = "The ntsc developers"
copyright = "2027, the ntsc developers"
release = installed_version("ntsc")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_rtype = False

html_theme = "sphinx_book_theme"
html_title = "ntsc"

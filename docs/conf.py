"""The Sphinx configuration of the manual."""

import affybench

project = "affybench"
release = affybench.__version__
copyright = "the affybench developers"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
# Blocks with no language are commands, sheets and formulas.
highlight_language = "none"
autosummary_generate = False
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_member_order = "bysource"

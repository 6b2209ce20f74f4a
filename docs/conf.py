"""Sphinx settings. The build runs the notebook, and every script in examples/."""

import os

import xdownscale

os.environ["TQDM_DISABLE"] = "1"

project, release = "xdownscale", xdownscale.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
html_theme, html_title = "furo", project
html_theme_options = {"light_css_variables": {"code-font-size": "73%"}}  # 100 columns then fit
exclude_patterns = ["_build", "gallery/*.ipynb"]
nb_execution_mode, nb_execution_timeout, nb_execution_raise_on_error = "force", 300, True
nb_execution_in_temp = True
default_role = "literal"
myst_enable_extensions = ["colon_fence"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
napoleon_google_docstring = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "capture_repr": (),
}

import inspect
import subprocess
import sys
from importlib.metadata import version

import pytest

import ntsc


def test_importing_loads_neither_torch_nor_pyplot():
    code = "import sys, ntsc, ntsc._cli.commands; print({'torch', 'matplotlib.pyplot', 'anndata'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_version_is_the_installed_one():
    assert ntsc.__version__ == version("ntsc")


@pytest.mark.parametrize("module", ["tl", "get"])
def test_functions_follow_scanpys_conventions(module):
    namespace = getattr(ntsc, module)
    for function in (getattr(namespace, name) for name in namespace.__all__):
        parameters = inspect.signature(function).parameters.values()
        positional = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
        assert positional[0] == "adata"
        assert len(positional) <= 3
        assert function.__doc__

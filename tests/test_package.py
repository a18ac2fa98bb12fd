"""The shape of the package: its layers, its names and its help."""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest

import ntsc

ROOT = Path(ntsc.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.rglob("*.py")}
LAYERS = [
    "__main__",
    "__init__",
    "_cli",
    "report experiments",
    "tl pl",
    "get _report",
    "_evaluation _contextual",
    "_model",
    "baselines metrics datasets",
    "_results",
    "_effects _network",
    "_reading",
    "_design _modalities",
]
"""As in the manual, from the top. `_tuning` and the single modules lie below them all."""


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "ntsc":
            yield from (f"{node.module}.{alias.name}".split(".")[1:] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".")[1:] for alias in node.names if alias.name.startswith("ntsc."))


def test_imports_point_down_the_layers():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
    assert {path.name for path in ROOT.iterdir() if (path / "__init__.py").exists()} <= {*depth, "_tuning"}
    wrong = []
    for path, tree in TREES.items():
        own = path.parts[0].removesuffix(".py")
        for other, *_ in imported(tree):
            if other != own and other in depth and depth[other] <= depth.get(own, len(LAYERS)):
                wrong.append((str(path), other))
    assert not wrong


def test_the_steps_of_the_method_never_name_a_modality():
    kinds = {"molecules", "markers", "peaks"}
    for path, tree in TREES.items():
        if path.parts[0] in ("_design", "_effects", "_network", "_evaluation"):
            assert not [name for name in imported(tree) if name[0] == "_modalities" and name[1] in kinds], path


def test_no_class_name_is_used_twice():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def public_functions():
    modules = [ntsc, *(getattr(ntsc, name) for name in ntsc.__all__ if inspect.ismodule(getattr(ntsc, name)))]
    found = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    found |= {f"NTNet.{name}": getattr(ntsc.NTNet, name) for name in vars(ntsc.NTNet) if not name.startswith("_")}
    return {name: each for name, each in found.items() if inspect.isroutine(each)}


@pytest.mark.parametrize("name", public_functions())
def test_help_has_every_parameter_and_an_example(name):
    function = public_functions()[name]
    text = inspect.getdoc(function)
    entries = {word for line in re.findall(r"(?m)^\*{0,2}\w[\w, ]*$", text) for word in re.findall(r"\w+", line)}
    assert set(inspect.signature(function).parameters) - {"self"} <= entries
    assert ">>> " in text
    assert not re.search(r"(?m)^\{\w+\}$", text)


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
        assert positional[0] in ("adata", "screen")
        assert len(positional) <= 3

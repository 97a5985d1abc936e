"""The package keeps to the layout that docs/architecture.md describes."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from tests.support.datasets import DATA, ROOT

LAYERS = [
    *["errors", "forks", "expressions", "measures", "io", "runtime", "dataset", "model", "engine"],
    *["evaluate", "edit", "export", "models", "learners", "tuning", "sklearn", "cli"],
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "pltree").rglob("*.py")
}
MODULES = {name: tree for name, tree in FILES.items() if name not in ("pltree", "pltree.__main__")}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def imported_by(tree):
    """The modules of pltree that a file imports anywhere: inside a function and for type checking too."""
    names = set()
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            names |= {each.name for each in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            assert statement.level == 0
            inner = (f"{statement.module}.{each.name}" for each in statement.names)
            names |= {name if name in FILES else statement.module for name in inner}
    return names & FILES.keys()


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_only_up_the_layers(module):
    assert all(layer(other) <= layer(module) for other in imported_by(MODULES[module]))


def test_imports_make_no_circle():
    graphlib.TopologicalSorter({name: imported_by(tree) for name, tree in FILES.items()}).prepare()


def test_only_optional_packages_are_imported_by_name():
    users = {name for name, tree in FILES.items() if "attr='import_module'" in ast.dump(tree)}
    assert users == {"pltree.errors"}


def test_nothing_below_the_learners_reads_their_options():
    """A model states its traits. Only its file holds the options, for `Tree.learner` to be made from."""
    below = {name: ast.dump(tree) for name, tree in MODULES.items() if layer(name) < LAYERS.index("learners")}
    readers = {
        name
        for name, tree in below.items()
        if re.search(r"(id|attr)='info', ctx=Load\(\)\), attr='options'", tree)
    }
    assert readers == {"pltree.model.storage.metadata"}


def test_the_tests_lie_in_the_same_folders():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders == {path.parent.name for path in (ROOT / "pltree").glob("*/__init__.py")}


def test_a_fit_imports_neither_pandas_nor_scipy():
    """Some of Arrow's constructors import pandas, which takes longer than a small fit."""
    program = (
        "import sys, pltree\n"
        "pltree.CART().fit(sys.argv[1], 'species'), pltree.C45().fit(sys.argv[1], 'species')\n"
        "sys.exit(', '.join({'pandas', 'scipy'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, DATA / "penguins.parquet"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")

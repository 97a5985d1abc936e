"""Optional dependencies stay optional."""

import importlib
import subprocess
import sys

import pytest

import pltree
from pltree import cli
from tests.support.datasets import DATA

LOAN = DATA / "loan.parquet"
OPTIONAL = {"scipy", "sqlglot", "sklearn", "dask", "distributed", "pandas", "duckdb", "onnx", "treelite"}


def python(script, folder):
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_no_optional_dependency(tmp_path):
    loaded = python("import sys, pltree, pltree.cli; print(*sys.modules)", tmp_path).split()
    assert OPTIONAL.isdisjoint(loaded)


def test_a_classifier_on_long_columns_does_not_load_pandas(tmp_path):
    """Several pyarrow calls import it unasked, which takes longer than a fit of this size."""
    script = """
import sys, polars as pl, pltree
row = pl.int_range(250_000)
pltree.CART(max_depth=2).fit(pl.select(x=row.sin(), tail=row.tan(), y=row % 2), "y")
print(*sys.modules)
"""
    assert "pandas" not in python(script, tmp_path).split()


def test_the_core_works_with_none_installed_and_no_numpy(tmp_path):
    script = f"""
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in {OPTIONAL | {"numpy"}!r}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import polars as pl, pltree

for learner in pltree.ID3(), pltree.C45(), pltree.CART():
    learner.fit({str(LOAN)!r}, "approved").save("tree.parquet")
    tree = pltree.load("tree.parquet")
    str(tree), tree.rules(), tree.to_svg(), tree.to_html(), tree.to_python()
    tree.contributions(pl.read_parquet({str(LOAN)!r}))
    print(tree.evaluate({str(LOAN)!r}).accuracy)
"""
    assert python(script, tmp_path).split() == ["1.0"] * 3


@pytest.fixture
def uninstall(monkeypatch):
    def uninstall(package):
        for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
            monkeypatch.setitem(sys.modules, name, None)
        monkeypatch.delitem(sys.modules, "pltree.sklearn", raising=False)

    return uninstall


USES = {
    "sql": ("sqlglot", lambda: pltree.ID3().fit(LOAN, "approved").to_sql()),
    "onnx": ("onnx", lambda: pltree.ID3().fit(LOAN, "approved").to_onnx()),
    "treelite": ("treelite", lambda: pltree.import_model("model.txt")),
    "chaid": ("scipy", lambda: pltree.CHAID().fit(LOAN, "approved")),
    "sklearn": ("sklearn", lambda: importlib.import_module("pltree.sklearn")),
    "dask": ("distributed", lambda: pltree.CART().fit(LOAN, "approved", client=object())),
}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_is_named(extra, uninstall):
    package, use = USES[extra]
    uninstall(package)
    with pytest.raises(pltree.MissingExtraError, match=rf"{package}.*pip install .*\[{extra}\]"):
        use()


def test_the_command_line_names_it_in_one_line(uninstall, capsys):
    uninstall("scipy")
    assert cli.main(["fit", str(LOAN), "--target", "approved", "--algorithm", "chaid"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "[chaid]" in line

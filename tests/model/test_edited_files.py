"""A file whose columns disagree is refused by name, and a sound one that only looks so is opened."""

import json

import polars as pl
import pyarrow.parquet as pq
import pytest

import pltree
from tests.model.test_storage import saved, write
from tests.support.all_learners import reloaded

TREES = ["cart", "regressor", "c45", "2/chosen", "2/kinds/tree_with_costs"]
ENSEMBLES = ["2/kinds/boosted_trees", "2/adding/forest", "2/adding/poisson"]


@pytest.fixture
def load_edited(tmp_path):
    def load(source, **columns):
        table = pq.read_table(source)
        edited = pl.DataFrame(table).with_columns(**columns).to_arrow().cast(table.schema)
        write(tmp_path / "edited.parquet", edited, json.loads(table.schema.metadata[b"pltree"]))
        return pltree.load(tmp_path / "edited.parquet")

    return load


def moved(name):
    return (pl.col(name).cast(pl.Float64) + 1).cast(pl.String)


def last(name, value):
    return pl.when(pl.int_range(pl.len()) == pl.len() - 1).then(value).otherwise(name)


@pytest.mark.parametrize("name", [*TREES, *ENSEMBLES])
def test_a_cut_that_was_moved_in_only_some_columns(name, load_edited):
    bounds, threshold = {"lower": moved("lower"), "upper": moved("upper")}, pl.col("threshold") + 1
    for columns in bounds, {"threshold": threshold}, {"threshold": pl.lit(None, pl.Float64)}:
        with pytest.raises(pltree.ModelFileError, match="threshold disagrees with the lower and upper"):
            load_edited(saved(name), **columns)
    with pytest.raises(pltree.ModelFileError, match="condition disagrees"):
        load_edited(
            saved(name), **bounds, threshold=(pl.col("threshold") + 1).cast(pl.String).cast(pl.Float64)
        )


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("chaid", {"lower": moved("lower"), "upper": moved("upper")}, "(threshold|condition)"),
        ("id3", {"categories": pl.col("categories").list.eval(pl.element() + "x")}, "condition"),
        ("cart", {"takes_missing": ~pl.col("takes_missing")}, "node 1, condition"),
        (
            "2/adding/forest",
            {"condition": last("condition", pl.lit("x"))},
            r"in member \d, at node \d+, condition",
        ),
        ("2/shrunk_regressor", {"prediction": last("prediction", pl.col("mean"))}, "prediction"),
        ("2/adding/forest_of_numbers", {"mean": pl.col("mean") * 2}, "in member 0, at node 0, prediction"),
        *(
            (name, {column: pl.col(column).reverse()}, column)
            for name in ("2/chosen", "2/balanced", "2/kinds/tree_with_costs", *ENSEMBLES[:2])
            for column in ("prediction", "proba", "impurity")
        ),
        ("c45", {"prediction": pl.col("prediction").first()}, "prediction"),
        ("2/kinds/rules", {"confidence": last("confidence", 0.01)}, "confidence"),
        ("2/kinds/boosted_rules", {"errors": pl.col("errors") + 1}, "confidence"),
        ("2/kinds/rules", {"lift": pl.col("lift") + pl.col("rule_id")}, "lift"),
    ],
)
def test_any_column_that_follows_from_others(name, columns, message, load_edited):
    with pytest.raises(pltree.ModelFileError, match=f"{message} disagrees"):
        load_edited(saved(name), **columns)


def test_a_cut_of_integers_that_became_one_of_floats(tmp_path):
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "y": list("abba")})
    start = pltree.CART().fit(rows, "y").split(0, rows, "x", 2.123456789)
    tree = pltree.CART().fit(rows.cast({"x": pl.Float64}), "y", start=start)
    assert str(reloaded(tree, tmp_path)) == str(tree)


def test_another_spelling_of_a_condition(load_edited, tmp_path):
    """As when the rules of a time zone change, and as format 1 wrote such a label."""
    day = pl.Series([0, 2 * 86_400_000]).cast(pl.Datetime("ms", "Europe/Berlin"))
    for x, old, new in (day, "01:00:00+01:00", "02:00:00+02:00"), (["a or missing", "b"], "'", ""):
        pltree.CART().fit(pl.DataFrame({"x": x, "y": ["a", "b"]}), "y").save(tmp_path / "tree.parquet")
        respelt = pl.col("condition").str.replace_all(old, new, literal=True)
        assert str(load_edited(tmp_path / "tree.parquet", condition=respelt)) != str(
            pltree.load(tmp_path / "tree.parquet")
        )

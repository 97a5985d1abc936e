"""Shapes, ties and weights that break other tree libraries, and the limits on categories and classes."""

import json
import math
import random
from unittest import mock
from xml.etree import ElementTree

import polars as pl
import pytest

import pltree
from pltree.dataset import categories, encode
from tests.support.all_learners import (
    CUTTERS,
    DISTINCT,
    NOMINAL,
    fit,
    nodes_of,
    predictions,
    reloaded,
)
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table
from tests.support.databases import in_duckdb

every_learner = pytest.mark.parametrize("name", DISTINCT)
every_classifier = pytest.mark.parametrize("name", [name for name in DISTINCT if name != "CARTRegressor"])


@every_learner
def test_columns_are_matched_by_name(name):
    tree = fit(name, pl.DataFrame({"p": [1, 1, 2, 2], "q": [5, 5, 5, 5], "y": [0, 0, 1, 1]}))
    assert predictions(tree, pl.DataFrame({"q": [1, 2], "extra": [1, 2], "p": [2, 1]})) == [1, 0]
    with pytest.raises(pltree.SchemaError, match="'p'"):
        predictions(tree, pl.DataFrame({"q": [1]}))


NOTHING_TO_LEARN = {
    "one row": pl.DataFrame({"x": [1], "y": [7]}),
    "one class": pl.DataFrame({"x": [1, 2, 3], "y": [7, 7, 7]}),
    "null or constant": pl.DataFrame({"y": [7, 7, 8]}).with_columns(
        untyped=None, number=pl.lit(None, pl.Int64), text=pl.lit(None, pl.String), x=1, c=pl.lit("same")
    ),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("case", NOTHING_TO_LEARN)
@every_learner
def test_nothing_to_learn_gives_one_leaf(name, case, tmp_path):
    rows = NOTHING_TO_LEARN[case]
    tree = reloaded(fit(name, rows), tmp_path)
    answer = rows["y"].mean() if name == "CARTRegressor" else 7
    assert tree.n_leaves == tree.rules().height == 1
    assert predictions(tree, rows) == in_duckdb(rows, tree.to_sql()) == pytest.approx([answer] * rows.height)
    assert "7" in json.dumps(tree.to_dict())
    assert "7" in "".join(ElementTree.fromstring(tree.to_svg()).itertext())


@every_learner
def test_zero_rows(name):
    rows = pl.DataFrame({"x": [1, 2], "y": [0, 1]}, {"x": pl.Int64, "y": pl.Int8})
    with pytest.raises(pltree.DataError, match="no rows"):
        fit(name, rows.clear())
    predicted = rows.clear().select(fit(name, rows).predict())
    assert (predicted.height, predicted.dtypes) == (0, [pl.Float64 if name == "CARTRegressor" else pl.Int8])


@pytest.mark.parametrize("name", [*CUTTERS, "ID3", "ID4"])
def test_an_id_column_that_was_asked_for_gets_a_warning(name):
    rng = random.Random(0)
    y = rng.choices(range(3), k=60)
    useful = [label if rng.random() < 0.8 else 0 for label in y]
    rows = pl.DataFrame({"id": [f"user{i}" for i in range(60)], "useful": useful, "y": y})
    with pytest.warns(pltree.PltreeWarning, match="'id' has 60 categories in 60 rows.*exclude="):
        tree = fit(name, rows, features=["id", "useful"])
    assert (pl.Series(predictions(tree, rows)) == rows["y"]).mean() > 0.7


def test_one_node_with_8000_branches():
    rows = pl.select(c=(pl.int_range(16_000) % 8000).cast(pl.String), y=pl.int_range(16_000) % 8000 % 3)
    tree = fit("ID3", rows)
    assert (tree.depth, tree.n_leaves) == (1, 8000)
    assert predictions(tree, rows) == rows["y"].to_list()


@pytest.mark.slow
def test_a_chain_deeper_than_the_recursion_limit(tmp_path):
    rows = pl.select(x=pl.int_range(1, 1201), y=pl.int_range(1200) % 2)
    tree = reloaded(fit("CART", rows), tmp_path)
    assert tree.depth == 1199
    assert predictions(tree, rows) == rows["y"].to_list()
    assert "depth 1,199" in str(tree)


@pytest.mark.parametrize(
    "learner", [pltree.CART(max_depth=3), pltree.ID3(), pltree.C45(max_depth=3)], ids=type
)
def test_10000_classes_are_counted_only_where_present(learner):
    rows = pl.select(x=pl.int_range(50_000) // 50, y=pl.int_range(50_000) // 5)
    with pytest.warns(pltree.PltreeWarning, match="10,000 classes. Was regression"):
        nodes = nodes_of(learner.fit(rows, "y", memory_limit="500MB"))
    assert nodes.filter("is_leaf")["class_counts"].list.len().sum() == 10_000


@every_classifier
def test_classes_that_are_numbers(name):
    for dtype in pl.UInt8, pl.Float32, pl.Float64:
        rows = pl.DataFrame({"x": [1, 2], "y": [0, 1]}, {"x": pl.Int64, "y": dtype})
        assert rows.select(y=fit(name, rows).predict()).to_series().equals(rows["y"], check_dtypes=True)
    with pytest.raises(pltree.DataError, match="CARTRegressor"):
        fit(name, pl.DataFrame({"x": [1, 2], "y": [0.37, 1.52]}))


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}, {"a": 2}]], ids=str)
@every_learner
def test_a_nested_column_is_named(name, values):
    with pytest.raises(pltree.SchemaError, match=r"'odd'.*exclude="):
        fit(name, pl.DataFrame({"x": [1, 2], "odd": values, "y": [0, 1]}))


@every_learner
def test_ties_do_not_follow_the_order_of_rows(name):
    rows = pl.DataFrame({"p": [1, 1, 1, 2, 2], "q": [1, 1, 1, 2, 2], "y": [1, 1, 1, 1, 0]})
    rows = pl.concat([rows, pl.DataFrame({"p": [3, 3], "q": [3, 3], "y": [0, 0]})])
    tree = fit(name, rows)
    assert set(nodes_of(tree)["feature"]) == {"p", None}
    assert predictions(tree, rows)[3] == (0.5 if name == "CARTRegressor" else 0)
    assert_same_tree(fit(name, rows.reverse()), tree)
    assert_same_tree(fit(name, rows.sample(fraction=1, shuffle=True, seed=1)), tree)


@every_learner
def test_a_weight_of_zero_is_an_absent_row(name):
    rows = pl.DataFrame({"x": [1, 2, 9], "y": [0, 1, 1], "w": [1, 0, 1]})
    assert_same_tree(fit(name, rows, weight="w"), fit(name, rows[[0, 2]].drop("w")))


@pytest.mark.parametrize("name", ["CART", "CARTRegressor", "ID3", "ID5R"])
def test_the_scale_of_the_weights_changes_no_split(name):
    rows, splits = mixed_table(14), ["feature", "condition", "n_rows"]
    features = ORDERED_AND_NOMINAL[name in NOMINAL :]
    expected = nodes_of(fit(name, rows, "grade", features=features))[splits]
    for weight in 0.3, 1e-200, 1e200:
        tree = fit(name, rows.with_columns(w=weight), "grade", features=features, weight="w")
        assert nodes_of(tree)[splits].equals(expected)


@every_learner
def test_a_weight_that_cannot_be_used_is_named(name):
    rows = pl.DataFrame({"x": [1, 2], "y": [0, 1]})
    for weights in [1, -2], [1.0, math.nan], [1.0, math.inf], [1, None], [0, 0], [1.7e308, 1.7e308]:
        with pytest.raises(pltree.DataError, match="weight 'load'"):
            fit(name, rows.with_columns(load=pl.Series(weights)), weight="load")


def test_chaid_passes_over_a_feature_whose_best_group_is_too_small():
    y = [1] * 20 + [1] * 30 + [0] * 50 + [1] * 30 + [0] * 70
    rows = pl.DataFrame({"p": ["pure"] * 20 + ["rest"] * 180, "q": ["a"] * 100 + ["b"] * 100, "y": y})
    roots = [pltree.CHAID(min_samples_leaf=least).fit(rows, "y").nodes["feature"][0] for least in (20, 30)]
    assert [root.as_py() for root in roots] == ["p", "q"]


@pytest.mark.parametrize("name", ["CART", "ID5R"])
def test_too_many_classes_are_refused(name):
    rows = pl.select(x=pl.int_range(140_000) % 2, y=pl.int_range(140_000))
    with pytest.raises(pltree.LimitError, match=r"'y' has more than 65,535 classes.*CARTRegressor"):
        fit(name, rows)


@pytest.mark.parametrize("name", ["ID3", "ID4"])
def test_too_many_categories_are_refused(name):
    rows = pl.select(id=pl.int_range(1_000_001), y=pl.int_range(1_000_001) % 2)
    with pytest.raises(pltree.LimitError, match=r"'id' has more than 1,000,000 categories.*exclude="):
        fit(name, rows)


@pytest.mark.parametrize(("limit", "target"), [("MOST_CATEGORIES", "y"), ("MOST_CLASSES", "id")])
def test_a_limit_is_noticed_before_the_rest_is_read(limit, target):
    rows = pl.select(id=pl.int_range(1000).cast(pl.String), y=pl.int_range(1000) % 2)
    with (
        budget("sharded", shard_rows=10, readers=1),
        mock.patch.object(categories, limit, 25),
        mock.patch.object(encode.Encoder, "draft", autospec=True, side_effect=encode.Encoder.draft) as read,
        pytest.raises(pltree.LimitError, match="'id' has more than 25"),
    ):
        fit("CART", rows, target)
    assert read.call_count == 3


def test_warnings_point_at_the_callers_line(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(",x,y\n1,a,p\n2,A,q\n3,b,\n")
    with pytest.warns(pltree.PltreeWarning) as caught:
        pltree.CART().fit(path, "y").evaluate(path)
    assert len(caught) >= 3
    assert {warning.filename for warning in caught} == {__file__}

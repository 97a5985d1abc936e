"""`pltree.fit`."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import brier_score_loss

import pltree
from tests.support.all_learners import nodes_of, reloaded
from tests.support.budgets import budget
from tests.support.comparing import ORDERED_AND_NOMINAL, mixed_table
from tests.support.datasets import DATA
from tests.support.folds import dealt


def metadata(tree):
    return json.loads(tree.nodes.schema.metadata[b"pltree"])


def fit_once(rows, **options):
    """With its own rows to validate it, `pltree.fit` grows and scores one tree, and no folds."""
    return pltree.fit(rows, "y", validation=rows, **options)


def rare_class():
    """1% positive at x = 0 and 30% at x = 1, so that the likeliest class is the same on both sides."""
    return pl.DataFrame({"x": [0] * 1000 + [1] * 1000, "y": [1] * 10 + [0] * 990 + [1] * 300 + [0] * 700})


@pytest.fixture(scope="module")
def rare_tree():
    return pltree.fit(rare_class(), "y")


def test_a_rare_class_keeps_its_split_unless_the_error_rate_is_asked_for(rare_tree):
    assert pltree.fit_pruned(pltree.CART(), rare_class(), "y").tree.n_leaves == 2
    assert pltree.fit_pruned(pltree.CART(), rare_class(), "y", metric="error").tree.n_leaves == 1
    rates = pl.DataFrame({"x": [0, 1]}).select(rare_tree.predict_proba().struct["1"])
    assert rates["1"].to_list() == pytest.approx([0.01, 0.3], abs=0.01)


def test_a_clear_gain_is_kept_though_it_is_within_a_standard_error_of_the_loss():
    rows = pl.DataFrame({"x": [0] * 1000 + [1] * 1000, "y": [1] * 10 + [0] * 990 + [1] * 80 + [0] * 920})
    sizes = [
        pltree.fit_pruned(pltree.CART(), rows, "y", rule=rule).tree.n_leaves for rule in (None, "one_se")
    ]
    assert sizes == [2, 1]


@pytest.mark.parametrize("is_amount", [False, True])
def test_noise_gives_one_leaf(is_amount):
    rng = np.random.default_rng(1)
    rows = pl.DataFrame(rng.normal(size=(300, 3)), schema=["u", "v", "y"])
    assert pltree.fit(rows if is_amount else rows.with_columns(pl.col("y") > 0), "y").n_leaves == 1


@pytest.mark.parametrize(
    ("y", "task", "chosen"),
    [
        (pl.col("x") % 21, None, "regression"),
        (pl.col("x") % 2 * 1.0, None, "classification"),
        (pl.col("x").eq(41).cast(pl.Float64) / 2, None, "regression"),
        (pl.col("x").mod(21).cast(pl.String), None, "classification"),
        (pl.col("x") % 21, "classification", "classification"),
        (pl.col("x") > 9, "regression", "regression"),
    ],
)
def test_the_task_is_chosen_from_all_parts_and_printed(y, task, chosen):
    with budget("default", part_rows=10):
        tree = fit_once(pl.select(x=pl.int_range(42)).with_columns(y=y), task=task, max_depth=1)
    assert (tree.classes is None) == (chosen == "regression")
    assert str(tree).splitlines()[1].startswith(f"Chose {chosen}")


def test_the_validated_score_is_that_of_refitting_and_is_dropped_on_a_change(rare_tree, tmp_path):
    rows = rare_class()
    tree = reloaded(rare_tree, tmp_path)
    strength, scored = metadata(tree)["strength"], []
    for train, rest in dealt(rows, "y", 5):
        scored.append(
            rest.with_columns(pltree.CART().fit(train, "y").shrink(strength).predict_proba().struct["1"])
        )
    expected = brier_score_loss(*pl.concat(scored).select("y", "1"))
    assert metadata(tree)["validation"]["loss"] == pytest.approx(expected)
    assert f"Brier score {expected:.4g}" in str(tree)
    assert "2,000 held-out rows" in str(tree)
    for changed in tree.shrink(1), tree.prune(pl.lit(True)):
        assert "Validated" not in str(changed)


def test_limits_on_size_are_kept():
    penguins = pl.read_parquet(DATA / "penguins.parquet").rename({"species": "y"})
    assert fit_once(penguins, max_leaf_nodes=3).n_leaves == 3
    assert fit_once(penguins, max_depth=1, exclude="flipper_length_mm").depth == 1


@pytest.mark.parametrize("labels", ["a", "aaa", "ab"])
def test_tiny_tables_give_one_leaf(labels):
    assert pltree.fit(pl.DataFrame({"x": range(len(labels)), "y": list(labels)}), "y").n_leaves == 1


@pytest.mark.parametrize(("n_rows", "n_marked"), [(1_000_001, 800), (80_000, 25)])
def test_a_small_segment_is_found_at_any_size(n_rows, n_marked):
    rng = np.random.default_rng(0)
    flag = rng.permutation(n_rows) < n_marked
    rows = pl.DataFrame(
        {"x": rng.integers(50, size=n_rows), "flag": flag, "y": flag | (rng.random(n_rows) < 0.001)}
    )
    tree = pltree.fit(rows, "y", max_depth=3)
    assert (tree.n_leaves, nodes_of(tree)["feature"][0]) == (2, "flag")
    assert metadata(tree)["validation"]["n_rows"] == pytest.approx(
        n_rows / (5 if n_marked > 100 else 1), rel=0.01
    )


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("target", ["y", "score"])
def test_the_tree_is_the_same_on_disk(target):
    rows = mixed_table(300)
    tree = pltree.fit(rows, target, features=ORDERED_AND_NOMINAL, weight="w", max_depth=3)
    with budget("default", whole_values=0, part_rows=170, shard_rows=170, row_bytes=0):
        on_disk = pltree.fit(rows, target, features=ORDERED_AND_NOMINAL, weight="w", max_depth=3)
    assert tree.n_leaves > 2
    assert_frame_equal(nodes_of(on_disk), nodes_of(tree), rel_tol=1e-12)


def test_a_stream_that_can_be_read_once_will_do(rare_tree):
    rows = rare_class()
    assert pltree.fit(rows.to_arrow().to_reader(), "y").nodes.equals(rare_tree.nodes)


@pytest.mark.parametrize(
    "bad", [{"task": "ranking"}, {"max_leaf_nodes": 1}, {"seed": -1}, {"folds": 3}], ids=str
)
def test_bad_options_are_refused(bad):
    with pytest.raises(pltree.OptionError, match=next(iter(bad))):
        pltree.fit(rare_class(), "y", **bad)


def with_outlier(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 3 * x + rng.normal(size=2000)
    return pl.DataFrame({"x": x, "z": rng.normal(size=2000), "y": [size, *y[1:]]})


def test_an_outlier_is_named_and_a_moderate_one_leaves_a_useful_tree():
    with pytest.warns(pltree.PltreeWarning, match="extreme values.*'y'"):
        assert pltree.fit(with_outlier(300.0), "y").evaluate(with_outlier(0.0)[1:]).r2 > 0.5


def test_the_scale_of_the_target_changes_nothing_while_it_can_be_squared(tmp_path):
    rows = with_outlier(0.0).head(200)
    expected = nodes_of(pltree.fit(rows[:100], "y", validation=rows[100:]))["condition"]
    for scale in 1e-90, 1e80:
        scaled = rows.with_columns(pl.col("y") * scale)
        tree = reloaded(pltree.fit(scaled[:100], "y", validation=scaled[100:]), tmp_path)
        assert nodes_of(tree)["condition"].equals(expected)
    for scale in 1e-200, 1e160:
        with pytest.raises(pltree.DataError, match="Rescale"):
            pltree.fit(rows.with_columns(pl.col("y") * scale), "y", max_depth=1)


def test_numbers_that_are_called_categories_are_classes():
    rows = pl.select(x=pl.int_range(60)).with_columns(y=pl.col("x") // 2)
    assert len(fit_once(rows, categorical="y", max_depth=1).classes) == 30
    assert len(fit_once(rows.to_pandas().astype({"y": "category"}), max_depth=1).classes) == 30
    huge = rows.with_columns(y=(pl.col("x") > 9).cast(pl.Int128).mul(10**30).cast(pl.Decimal(38, 0)))
    assert len(fit_once(huge).classes) == 2


@pytest.mark.parametrize("weight", [float("nan"), -1.0, None, float("inf")])
def test_a_bad_weight_is_named(weight):
    with pytest.raises(pltree.DataError, match="The weight 'w' holds"):
        pltree.fit(rare_class().with_columns(w=pl.Series([weight] + [1.0] * 1999)), "y", weight="w")

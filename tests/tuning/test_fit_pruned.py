import math
from functools import cache
from itertools import count
from unittest import mock

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import pltree
from pltree.dataset import copies
from pltree.dataset.encode import Encoder
from pltree.tuning import blended, held_out
from tests.support.budgets import budget
from tests.support.datasets import DATA
from tests.support.folds import dealt


@cache
def noisy(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, c = rng.integers(12, size=rows), rng.normal(size=rows).round(1), rng.integers(4, size=rows)
    score = (x > 5) * 2 + z + (c == 1) + rng.normal(size=rows) * 0.7
    frame = pl.DataFrame({"x": x, "z": z, "c": np.array(list("pqrs"))[c], "score": score})
    return frame.with_columns(
        *(pl.when(pl.Series(rng.random(rows) > 0.15)).then(name) for name in "xc"),
        y=pl.Series(np.array(list("abc"))[np.digitize(score, [0.5, 2])]),
        w=pl.Series(rng.uniform(0.5, 3, rows)),
    )


def losses_of(tree, rows, target, metric):
    if tree.classes is None:
        return rows.select((pl.col(target) - tree.predict()) ** 2).to_series().to_numpy()
    if metric == "error":
        return rows.select(pl.col(target) != tree.predict()).to_series().to_numpy().astype(float)
    proba = rows.select(tree.predict_proba().struct.unnest()).to_numpy()
    truth = rows[target].to_numpy()[:, None] == np.array(tree.classes, dtype=object)
    if metric == "brier":
        return ((proba - truth) ** 2).sum(axis=1)
    return -np.log((proba * truth).sum(axis=1).clip(2.0**-52))


def by_refitting(learner, data, target, k, class_weight=None, metric="brier", paired=False, **options):
    """Prune each fold's tree at each alpha, and predict."""
    grown = learner.fit(data, target, **options)
    alphas = grown.pruning_path()["alpha"].unique().sort().to_list()
    tried = [math.sqrt(a * b) for a, b in zip(alphas, alphas[1:], strict=False)] + [math.inf]  # noqa: RUF007
    fits = [
        (learner.fit(train, target, **options), rest)
        for train, rest in dealt(data, target, k, learner, options)
    ]
    tested = pl.concat(rest for _, rest in fits)
    weight = tested["w"].to_numpy() if "weight" in options else np.ones(len(tested))
    weight = weight * [(class_weight or {}).get(label, 1) for label in tested[target]]
    losses = [
        np.concatenate(
            [losses_of(tree.prune_cost_complexity(at), rest, target, metric) for tree, rest in fits]
        )
        for at in tried
    ]
    errors = [np.average(loss, weights=weight) for loss in losses]
    best = max(step for step, error in enumerate(errors) if error <= min(errors) + 1e-12)
    rows = []
    for alpha, middle, loss, error in zip(alphas, tried, losses, errors, strict=True):
        deviation = loss - error - (losses[best] - errors[best] if paired else 0)
        spread = np.sqrt(np.sum((weight * deviation) ** 2)) / weight.sum()
        rows.append((alpha, grown.prune_cost_complexity(middle).n_leaves, error, spread))
    return pl.DataFrame(rows, schema=["alpha", "n_leaves", "error", "standard_error"], orient="row")


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("learner", "target", "metric"),
    [
        (pltree.CART(max_depth=3), "y", "brier"),
        (pltree.CARTRegressor(max_depth=3), "score", "squared_error"),
        (pltree.ID3(), "y", "log_loss"),
        *(
            (pltree.C45(prune=False, min_samples_leaf=8), "y", each)
            for each in ("error", "brier", "log_loss")
        ),
    ],
)
def test_metrics_and_the_paired_rule_equal_refitting(learner, target, metric, monkeypatch):
    monkeypatch.setattr("pltree.model.counting.ROWS_AT_ONCE", 15)
    monkeypatch.setattr(held_out, "_VISITS_AT_ONCE", 15)
    options = {"features": ["x", "c"], "weight": "w", "metric": metric}
    expected = by_refitting(learner, noisy(), target, 2, paired=True, **options)
    found = pltree.fit_pruned(learner, noisy(), target, folds=2, rule="paired_se", **options)
    assert len(expected) > 2
    assert_frame_equal(found.table, expected, rel_tol=1e-9, abs_tol=1e-7)
    near = expected.filter(pl.col("error") <= pl.col("error").min() + pl.col("standard_error") + 1e-12)
    assert found.tree.n_leaves == near["n_leaves"][-1]


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize(
    ("name", "options", "target", "fit_options"),
    [
        ("CART", {"max_depth": 3}, "y", {}),
        ("CART", {"max_depth": 2, "class_weight": {"a": 4, "c": 0.5}}, "y", {"weight": "w"}),
        ("CARTRegressor", {"max_depth": 3}, "score", {"weight": "w"}),
        ("ID3", {}, "y", {"features": ["x", "c"]}),
        ("CLS", {}, "y", {"features": ["c", "x"]}),
        ("C45", {"prune": False, "min_samples_leaf": 4, "max_depth": 3}, "y", {"weight": "w"}),
        (
            "CHAID",
            {"min_samples_split": 10, "min_samples_leaf": 5, "alpha_split": 0.9, "max_depth": 2},
            "y",
            {},
        ),
    ],
)
def test_the_table_equals_refitting_and_predicting(name, options, target, fit_options, monkeypatch):
    monkeypatch.setattr(blended, "BLENDED_SHARES", 150)
    learner, fit_options = getattr(pltree, name)(**options), {"features": ["x", "z", "c"]} | fit_options
    expected = by_refitting(learner, noisy(), target, 2, options.get("class_weight"), **fit_options)
    found = pltree.fit_pruned(learner, noisy(), target, folds=2, rule="one_se", **fit_options)
    assert len(expected) > 2
    assert_frame_equal(found.table, expected, rel_tol=1e-9)

    best = expected.filter(pl.col("error") == pl.col("error").min()).row(-1, named=True)
    near = expected.filter(pl.col("error") <= best["error"] + best["standard_error"])
    assert found.tree.n_leaves == near["n_leaves"][-1]


def test_the_min_rule_takes_the_smallest_tree_of_least_error():
    found = pltree.fit_pruned(
        pltree.CARTRegressor(max_depth=4), noisy().drop("y"), "score", rule="min", folds=3
    )
    assert found.tree.n_leaves == found.table.sort("error", "n_leaves")["n_leaves"][0]


def test_folds_share_out_the_usable_rows_evenly_whatever_the_parts():
    how = {"fit_options": {"weight": "w"}}
    data = pl.select(id=pl.int_range(60)).with_columns(
        y=pl.when(pl.col("id") > 3).then(1), w=pl.col("id") % 9
    )
    usable = data.drop_nulls().filter(pl.col("w") > 0)
    with budget("sharded"), pytest.warns(pltree.PltreeWarning, match="left out"):
        pairs = dealt(data, "y", 4, **how)
    assert sorted(len(rest) for _, rest in pairs) == [12, 12, 13, 13]
    assert_frame_equal(pl.concat(rest for _, rest in pairs).sort("id"), usable)
    for (train, rest), (_, in_one_part) in zip(pairs, dealt(usable, "y", 4, **how), strict=True):
        assert_frame_equal(pl.concat([train, rest]).sort("id"), usable)
        assert_frame_equal(rest, in_one_part)
    assert not pairs[0][1].equals(dealt(usable, "y", 4, seed=1, **how)[0][1])


@pytest.mark.parametrize("ranked_rows", [0, 1000])
def test_natural_repeats_are_spread_over_the_folds(ranked_rows, monkeypatch):
    monkeypatch.setattr(copies, "ORDER_FREE_ROWS", ranked_rows)
    data = pl.DataFrame({"p": [0, 0, 1, 1] * 50, "q": [0, 1, 0, 1] * 50, "y": list("abba") * 50})
    found = pltree.fit_pruned(pltree.CART(), data, "y", folds=4)
    assert (found.tree.n_leaves, found.table["error"][0]) == (4, 0)


def test_a_plan_that_changes_its_order_runs_once_and_gives_the_frames_answer(tmp_path):
    data, runs = noisy().drop("score", "w").cast({"c": pl.Categorical}), count()

    def shuffled(columns, *_):
        yield data.select(columns or data.columns).sample(fraction=1, shuffle=True, seed=next(runs))

    learner, plan = pltree.CART(max_depth=3), register_io_source(shuffled, schema=data.schema)
    found = pltree.fit_pruned(learner, plan, "y", folds=3, temp_dir=tmp_path)
    assert next(runs) == 1
    assert_frame_equal(found.table, pltree.fit_pruned(learner, data, "y", folds=3).table)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_the_weights_changes_nothing(scale):
    data, learner = noisy().drop("score", "w"), pltree.CART(max_depth=2)
    weighted = pltree.fit_pruned(learner, data.with_columns(w=scale), "y", folds=2, weight="w")
    assert_frame_equal(weighted.table, pltree.fit_pruned(learner, data, "y", folds=2).table)


def test_awkward_names_and_a_missing_target_that_warns_once():
    data = pl.DataFrame({"*": [1, 2, 3, 7, 8, 9, 5], "weight": list("uuuvvvu"), "^a.*$": [*"aaabbb", None]})
    with pytest.warns(pltree.PltreeWarning, match="1 row") as caught:
        found = pltree.fit_pruned(pltree.CART(), data, "^a.*$", folds=6, metric="error")
    assert len(caught) == 1
    assert found.table["error"].to_list() == [0, 1]


def test_a_weighted_class_may_be_absent_from_a_fold():
    data = pl.DataFrame({"x": [1, 2, 3, 4, 9], "y": list("aaaab")})
    found = pltree.fit_pruned(pltree.CART(class_weight={"b": 2}), data, "y", metric="error")
    assert found.table["error"].to_list() == pytest.approx([2 / 6, 2 / 6])


@pytest.mark.parametrize(("labels", "errors"), [("a", [None]), ("aaa", [0]), ("ab", [1, 1])])
def test_tiny_tables_give_one_leaf(labels, errors):
    found = pltree.fit_pruned(pltree.CART(), pl.DataFrame({"x": range(len(labels)), "y": list(labels)}), "y")
    assert (found.tree.n_leaves, found.table["error"].to_list()) == (1, errors)


def test_loan_from_a_file_keeps_its_three_leaves():
    found = pltree.fit_pruned(pltree.CART(), DATA / "loan.parquet", "approved", rule="min")
    assert found.table["alpha"].to_list() == pytest.approx([0, 0.24])
    assert found.tree.n_leaves == 3


@pytest.mark.parametrize(
    "bad", [{"folds": 1}, {"folds": 2.5}, {"rule": "best"}, {"seed": -1}, {"learner": "cart"}]
)
def test_bad_options_are_refused(bad):
    with pytest.raises(pltree.OptionError, match=next(iter(bad))):
        pltree.fit_pruned(**{"learner": pltree.CART(), "data": noisy(), "target": "y"} | bad)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("learner", [pltree.CART(), pltree.C45(), pltree.CHAID(), pltree.ID3()], ids=type)
def test_the_rows_are_encoded_once_for_all_folds(learner):
    with mock.patch.object(Encoder, "finish", autospec=True, side_effect=Encoder.finish) as encoded:
        pltree.fit_pruned(learner, noisy(), "y", features=["x", "c"], metric="error", folds=2)
    assert encoded.call_count == 1


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("sizes", ["disk", "disk_then_lists"])
@pytest.mark.parametrize(
    "learner",
    [
        pltree.CART(min_samples_leaf=0.04, class_weight="balanced", min_impurity_decrease=0.01, max_depth=3),
        pltree.CART(max_leaf_nodes=5),
        pltree.C45(prune=False, min_samples_leaf=6, max_depth=3),
    ],
    ids=["by the fold's own size", "best first", "C45"],
)
def test_folds_grown_together_or_apart_give_one_table(learner, sizes):
    data = noisy().drop("score", "w")
    together = pltree.fit_pruned(learner, data, "y", folds=2)
    with budget(sizes, shard_rows=70):
        apart = pltree.fit_pruned(learner, data, "y", folds=2)
    assert len(together.table) > 2
    assert_frame_equal(apart.table, together.table, rel_tol=1e-9)

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import pltree
from pltree.edit.collapse import collapse
from tests.support.pruning_cases import children_of, from_counts, from_scikit_learn, paths


def prune_reduced_error(model, rows, **options):
    return pltree.Tree(model).prune_reduced_error(rows, **options)._model


def table(seed, rows, regression):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    y = x[:, 0] * x[:, 1] + rng.normal(size=rows) / 3
    return pl.DataFrame(
        {"x0": x[:, 0], "x1": x[:, 1], "y": y if regression else (y > 0) * 1, "w": rng.integers(4, size=rows)}
    )


def error(model, data):
    miss = (pltree.Tree(model).predict() - pl.col("y")) ** 2
    return data.select((miss * pl.col("w")).sum()).item()


@pytest.mark.parametrize("regression", [False, True])
def test_equals_trying_each_node_from_the_bottom_up(regression):
    train, validation = table(0, 200, regression), table(1, 150, regression)
    peer = (DecisionTreeRegressor if regression else DecisionTreeClassifier)(
        random_state=0, max_leaf_nodes=18
    )
    model = from_scikit_learn(peer.fit(train["x0", "x1"].to_numpy(), train["y"]))
    cut, least = [False] * len(model.nodes), error(model, validation)
    for node in reversed([node for node, below in enumerate(children_of(model)) if below]):
        cut[node] = True
        tried = error(collapse(model, cut), validation)
        cut[node], least = tried <= least + 1e-9, min(least, tried)
    pruned = prune_reduced_error(model, validation.lazy(), weight="w")
    assert paths(pruned) == paths(collapse(model, cut))
    assert 1 < len(pruned.nodes) < len(model.nodes)


def stump(unmatched):
    """Predicts 0, but 1 for x0 > 1, where a quarter of the weight is. No branch takes missing values."""
    model = from_counts([(6, 0), (0, 2)])
    return replace(
        model,
        table=model.nodes.with_columns(takes_missing=False),
        info=replace(model.info, unmatched=unmatched),
    )


def test_rows_that_stop_at_a_node_count_on_both_sides():
    data = pl.DataFrame({"x0": [None, None, None, 2.0], "y": [1, 1, 1, 1]})
    assert len(prune_reduced_error(stump("stop"), data).nodes) == 3
    assert len(prune_reduced_error(stump("stop"), data.head(3)).nodes) == 1


@pytest.mark.parametrize(("missing", "nodes"), [(3, 3), (4, 1)])
def test_blended_rows_count_in_fractions(missing, nodes):
    """The split gains one row, and loses a quarter of each row with no value."""
    data = pl.DataFrame({"x0": [2.0] + [None] * missing, "y": [1] + [0] * missing})
    assert len(prune_reduced_error(stump("blend"), data).nodes) == nodes


def test_a_class_unseen_in_training_is_an_error_everywhere():
    data = pl.DataFrame({"x0": [2.0, 2.0, 0.0], "y": [1, 7, 7]})
    assert len(prune_reduced_error(stump("stop"), data).nodes) == 3


def test_unusable_validation_data_is_refused():
    data = pl.DataFrame({"x0": [2.0], "y": [1]})
    with pytest.raises(pltree.DataError, match="no row"):
        prune_reduced_error(stump("stop"), data.clear())
    for name in data.columns:
        with pytest.raises(pltree.SchemaError, match=repr(name)):
            prune_reduced_error(stump("stop"), data.drop(name))


@pytest.mark.parametrize(
    "learner",
    [pltree.CART(class_weight="balanced"), pltree.CART(class_weight={1: 20}), pltree.C50(costs={(0, 1): 20})],
    ids=["balanced", "by class", "costs"],
)
def test_a_mistake_counts_as_it_did_in_the_fit(learner):
    """Calling the 100 rows at x = 1 positive makes 70 cheap mistakes in order to save 30 dear ones."""
    rows = pl.DataFrame({"x": [0] * 900 + [1] * 100, "y": [0] * 970 + [1] * 30})
    tree = learner.fit(rows, "y")
    assert tree.n_leaves == tree.prune_reduced_error(rows).n_leaves == 2

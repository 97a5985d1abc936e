"""What holds for every learner, whatever the types, gaps and names in its table."""

import datetime as dt
import pickle
import random
import warnings
from collections import Counter
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pltree
from tests.support.all_learners import DISTINCT, NOMINAL, fit, nodes_of, reloaded
from tests.support.export_trees import POOLS

MORE_POOLS = {
    "": pl.Series([-128, -127, 0, 127], dtype=pl.Int8),
    "y": pl.Series([0, 2**63, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    "w": pl.Series([-(2**100), 0, 1, 2**100, 2**100 + 1], dtype=pl.Int128),
    "code0": pl.Series([0, 1, 2**100], dtype=pl.UInt128),
    "label": pl.Series([-0.5, -0.0, 0.0, 1.0, 65504.0], dtype=pl.Float16),
    "prediction": pl.Series([Decimal("1e-30"), Decimal("2e-30"), Decimal(9)], dtype=pl.Decimal(38, 30)),
    "literal": pl.Series([None]),
    "len": pl.Series([3, 4, 5], dtype=pl.Int16),
    "span in ms": pl.Series([dt.timedelta(days=-400), dt.timedelta(0)], dtype=pl.Duration("ms")),
}
COLUMNS = POOLS | MORE_POOLS
NUMBERS = [name for name, pool in COLUMNS.items() if pool.dtype.is_numeric() and name != 'pipe 3"']
NO_FLOATS = [name for name, pool in COLUMNS.items() if not pool.dtype.is_float()]
LABELS = [name for name in NO_FLOATS if name not in ("literal", "node", "prediction")]


def random_case(name, rng):
    """A table, and the arguments to fit it with."""
    target = rng.choice(NUMBERS if name == "CARTRegressor" else LABELS)
    features = rng.sample([each for each in (NO_FLOATS if name in NOMINAL else COLUMNS) if each != target], 3)
    n_rows, gaps = rng.choice([2, 9, 20]), rng.choice([0, 0.2])

    def column(pool, gaps):
        places = [None if row and rng.random() < gaps else rng.randrange(len(pool)) for row in range(n_rows)]
        return pool.alias("")[pl.Series(places, dtype=pl.UInt32)]

    columns = {each: column(COLUMNS[each], gaps) for each in features}
    columns[target] = column(COLUMNS[target], gaps / 2)
    weight = rng.choice([None, "^.*$"])
    if weight:
        columns[weight] = pl.Series([1.5, *rng.choices([0, 0.1, 1, 7], k=n_rows - 1)], dtype=pl.Float64)
    categorical = [each for each in features if COLUMNS[each].dtype.is_integer() and rng.random() < 0.3]
    return pl.DataFrame(columns), {"target": target, "weight": weight, "categorical": categorical}


@pytest.mark.parametrize("name", DISTINCT)
@settings(max_examples=settings().max_examples // 6)
@given(seed=st.integers(0, 10**9))
def test_a_tree_accounts_for_its_rows_and_survives_a_file(name, seed, tmp_path):
    table, arguments = random_case(name, random.Random(f"{name} {seed}"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(left out|differ only in case)", pltree.PltreeWarning)
        tree = fit(name, table, **arguments)
    labelled = table.filter(table[arguments["target"]].alias("").is_not_null())
    weights = labelled[arguments["weight"]].to_list() if arguments["weight"] else [1] * labelled.height
    rows, weights = labelled.filter([weight > 0 for weight in weights]), [w for w in weights if w]

    nodes = nodes_of(tree)
    leaves = nodes.filter("is_leaf", pl.col("n_rows") > 0)
    assert leaves["weight"].sum() == pytest.approx(nodes["weight"][0]) == sum(weights)

    answers = rows.select(tree.leaf_id(), tree.predict())
    if name != "C45" or not any(rows[feature].has_nulls() for feature in tree.features):
        assert Counter(answers["leaf_id"]) == dict(leaves.select("node_id", "n_rows").rows())
        landed = answers.with_columns(w=pl.Series(weights)).group_by("leaf_id").agg(pl.sum("w"))
        assert dict(landed.rows()) == pytest.approx(dict(leaves.select("node_id", "weight").rows()))
    assert name == "CARTRegressor" or answers["prediction"].dtype == table[tree.target].dtype

    for copy in reloaded(tree, tmp_path), pickle.loads(pickle.dumps(tree)):
        assert copy.nodes.equals(tree.nodes, check_metadata=True)
        assert str(copy) == str(tree)
        assert rows.select(copy.leaf_id(), copy.predict()).equals(answers)

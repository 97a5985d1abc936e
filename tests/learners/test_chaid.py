"""CHAID against cases worked by hand, scipy, its definition and the CHAID package."""

import math
import random
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2, chi2_contingency

import pltree
from pltree.learners.chaid.chi_square import log_bonferroni, log_p_value
from tests.oracles.chaid import Oracle
from tests.support.budgets import BUDGETS, budget
from tests.support.comparing import ORDERED_AND_NOMINAL, assert_same_tree, mixed_table
from tests.support.datasets import public_set

SMALL = pltree.CHAID(min_samples_split=12, min_samples_leaf=4, alpha_split=0.5, max_depth=2)
SIZES = pl.Enum(["tiny", "small", "medium", "large", "huge"])


def nodes_of(tree):
    return pl.from_arrow(tree.nodes)


def table_of(counts, dtype=None):
    """From the rows of the classes "no" and "yes" at each value of `x`."""
    rows = [
        (x, y) for x, own in counts.items() for y, n in zip(("no", "yes"), own, strict=True) for _ in range(n)
    ]
    return pl.DataFrame({"x": pl.Series([x for x, _ in rows], dtype=dtype), "y": [y for _, y in rows]})


def branches_of(tree):
    return nodes_of(tree).filter(parent_id=0).select("categories", "takes_missing").rows()


def assert_follows_the_definition(learner, table, target, features, weight=None):
    tree = learner.fit(table, target, features=features, weight=weight)
    found = nodes_of(tree).select("n_rows", "feature", "statistic", "log_p_value")
    expected = Oracle(learner, table, target, features, weight).nodes()
    assert_frame_equal(found, pl.DataFrame(expected, found.schema, orient="row"), rel_tol=1e-8, abs_tol=1e-9)
    reached = table.filter(pl.col(weight) > 0) if weight else table
    leaves = nodes_of(tree).filter("is_leaf").select("node_id", "n_rows")
    assert reached.group_by(tree.leaf_id()).len().sort("leaf_id").rows() == leaves.rows()
    return tree


def test_the_ports_of_the_titanic():
    table = table_of({"C": (120, 150), "Q": (79, 44), "S": (610, 304), None: (0, 2)})
    tree = pltree.CHAID(max_depth=1).fit(table, "y")
    assert branches_of(tree) == [(["C"], True), (["Q", "S"], False)]
    root = nodes_of(tree).row(0, named=True)
    assert (root["statistic"], root["log_p_value"]) == pytest.approx((45.490, -22.954), abs=1e-3)
    candidate = pltree.CHAID().candidate_splits(table, "y").collect().row(0, named=True)
    assert candidate["groups"] == [["C", None], ["Q", "S"]]
    assert candidate["log_p_value"] == pytest.approx(root["log_p_value"])


def test_p_values_are_scipys():
    pairs = [(x, degrees) for x in (1e-9, 0.3, 4.0, 90.0, 1250.0, 1390.0) for degrees in (1, 2, 7, 60)]
    found = log_p_value(*map(pl.Series, zip(*pairs, strict=True)))
    assert found.to_list() == pytest.approx([chi2.logsf(*pair) for pair in pairs], rel=1e-9)


def test_p_values_go_on_where_scipys_underflow():
    found = log_p_value(pl.Series([5000.0, 5000.0, 3.0]), pl.Series([1, 4, 0]))
    assert found.to_list() == pytest.approx([-2504.4846, -2492.1756, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "ways"),
    [((5, 3, False, False), 25), ((5, 3, True, False), 6), ((5, 3, True, True), 12), ((4, 4, True, True), 1)],
)
def test_bonferroni_factors(shape, ways):
    assert log_bonferroni(*shape) == pytest.approx(math.log(ways))


def test_an_enum_merges_only_neighbours_unless_it_is_called_categorical():
    table = table_of({"tiny": (90, 10), "medium": (10, 90), "large": (88, 12)}, SIZES)
    assert branches_of(pltree.CHAID().fit(table, "y")) == [
        (["tiny"], False),
        (["small", "medium"], False),  # A level with no rows joins the group above it, or else the last.
        (["large", "huge"], False),
    ]
    nominal = pltree.CHAID().fit(table, "y", categorical=["x"])
    assert branches_of(nominal) == [(["large", "tiny"], False), (["medium"], False)]
    assert table.select(nominal.leaf_id()).to_series().to_list() == [1] * 100 + [2] * 100 + [1] * 100


@pytest.mark.parametrize(("missing", "leaf"), [((91, 9), 1), ((9, 91), 2), ((50, 50), 3)])
def test_missing_values_float_to_the_group_they_resemble(missing, leaf):
    table = table_of({1: (90, 10), 2: (10, 90), 3: (11, 89), None: missing})
    tree = pltree.CHAID().fit(table, "y")
    rows = pl.DataFrame({"x": [-5, 1, 2, 99, None]})
    assert rows.select(tree.leaf_id()).to_series().to_list() == [1, 1, 2, 2, leaf]


def test_a_value_with_no_branch_stops_at_the_node():
    tree = pltree.CHAID().fit(table_of({"a": (90, 10), "b": (30, 70)}), "y")
    found = pl.DataFrame({"x": ["c", None]}).select(tree.predict_proba()).unnest("proba")
    assert found.rows() == [(0.6, 0.4)] * 2


def test_a_number_is_cut_only_at_its_deciles():
    table = pl.DataFrame({"x": range(1, 1001)}).with_columns(y=pl.col("x") > 333)
    nodes = nodes_of(pltree.CHAID().fit(table, "y"))
    assert nodes.select("lower", "upper").rows()[1:] == [(None, "300"), ("300", "400"), ("400", None)]


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("sizes", BUDGETS)
def test_the_tree_follows_the_definition_in_any_budget(sizes):
    seed = list(BUDGETS).index(sizes)
    size = pl.lit(SIZES.categories).gather(pl.col("count") * 3 % 5).cast(SIZES)
    table = mixed_table(130, seed).with_columns(size=size, w=pl.col("w") * (pl.int_range(pl.len()) % 9 > 0))
    target, weight = ("y", "grade")[seed % 2], ("w", None, "w")[seed % 3]
    with budget(sizes, shard_rows=70):
        tree = assert_follows_the_definition(SMALL, table, target, [*ORDERED_AND_NOMINAL, "size"], weight)
    assert tree.depth > 1


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("alpha_merge", [0, 0.05, 0.6, 1])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_many_small_categories_merge_as_defined(n_classes, alpha_merge):
    """Levels of a few rows make many ties."""
    rng = random.Random(n_classes)
    categories = [rng.randrange(24) for _ in range(90)]
    labels = [level % 2 if rng.random() < 0.6 else rng.randrange(n_classes) for level in categories]
    table = pl.DataFrame({"x": [str(level) if level else None for level in categories], "y": labels})
    learner = pltree.CHAID(alpha_merge=alpha_merge, alpha_split=1, min_samples_split=2, min_samples_leaf=3)
    log_p, statistic, groups = (oracle := Oracle(learner, table, "y", ["x"])).split(oracle.rows, "x")
    found = learner.candidate_splits(table, "y").collect().row(0, named=True)
    assert list(map(set, found["groups"])) == [{row["x"] for row in group} for group in groups]
    assert (found["statistic"], found["log_p_value"]) == pytest.approx((statistic, log_p))


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("seed", range(4))
def test_pairs_merged_in_one_round_are_those_of_one_at_a_time(seed):
    """Weights leave no ties, so runs of pairs are long."""
    rng = random.Random(seed)
    cells = [(str(x), y, rng.lognormvariate(0, 1.5)) for x in range(26) for y in range(2 + seed % 2)]
    table = pl.DataFrame(cells, ["x", "y", "w"], orient="row")
    learner = pltree.CHAID(alpha_merge=0.3 + seed / 8, min_samples_leaf=1)
    groups = (oracle := Oracle(learner, table, "y", ["x"], "w")).split(oracle.rows, "x")[2]
    found = learner.candidate_splits(table, "y", weight="w").collect()["groups"][0]
    assert list(map(set, found)) == [{row["x"] for row in group} for group in groups]


def test_the_candidates_follow_the_definition():
    table = mixed_table(150)
    oracle = Oracle(SMALL, table, "grade", ORDERED_AND_NOMINAL, "w")
    found = SMALL.candidate_splits(table, "grade", features=ORDERED_AND_NOMINAL, weight="w").collect()
    expected = [(name, *oracle.split(oracle.rows, name)[:2]) for name in ORDERED_AND_NOMINAL]
    assert found.select("feature", "log_p_value", "statistic").rows() == list(map(pytest.approx, expected))


@pytest.mark.parametrize("name", ["titanic", "hypothyroid", "segment"])
def test_every_statistic_is_scipys(name):
    nodes = nodes_of(pltree.CHAID(max_depth=2).fit(public_set(name), "target"))
    counts = (
        nodes.select("node_id", "parent_id", "class_counts").explode("class_counts").unnest("class_counts")
    )
    for node, statistic in nodes.filter(~pl.col("is_leaf")).select("node_id", "statistic").rows():
        table = counts.filter(parent_id=node).pivot("label", index="node_id", values="weight").fill_null(0)
        assert statistic == pytest.approx(chi2_contingency(table.drop("node_id").rows(), False).statistic)


@pytest.mark.parametrize("name", ["car", "nursery", "tic_tac_toe", "vote", "splice"])
def test_the_root_split_is_the_chaid_packages(name):
    package = pytest.importorskip("CHAID")
    table = public_set(name).fill_null("?")
    features = table.drop("target")
    theirs = package.Tree.from_numpy(
        features.to_numpy(), table["target"].to_numpy(), max_depth=1, min_child_node_size=1
    ).tree_store
    ours = nodes_of(pltree.CHAID(max_depth=1, min_samples_leaf=1).fit(table, "target"))
    assert ours["feature"][0] == features.columns[theirs[0].split.column_id]
    assert ours["statistic"][0] == pytest.approx(theirs[0].split.score)
    assert sorted(ours["categories"][1:].to_list()) == sorted(sorted(node.choices) for node in theirs[1:])


def test_the_tests_survive_saving_and_pruning(tmp_path):
    table = mixed_table(150).with_columns(
        size=pl.lit(SIZES.categories).gather(pl.col("count") // 8).cast(SIZES)
    )
    tree = SMALL.fit(table, "y", features=["real", "size", "level"])
    tree.save(tmp_path / "tree.parquet")
    loaded = pltree.load(tmp_path / "tree.parquet")
    assert_same_tree(loaded, tree)
    assert loaded.transform(table).equals(tree.transform(table))
    stump = nodes_of(loaded.prune(pl.col("depth") > 0))
    assert stump["log_p_value"].drop_nulls().to_list() == [nodes_of(tree)["log_p_value"][0]]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int64, pl.String, SIZES, pl.Enum([]), pl.Null], ids=str)
def test_a_feature_with_no_values_gives_a_leaf_with_the_same_columns(dtype):
    table = table_of({None: (60, 60)}, dtype)
    assert nodes_of(pltree.CHAID().fit(table, "y")).select("statistic", "log_p_value").rows() == [
        (None, None)
    ]
    assert pltree.CHAID().candidate_splits(table, "y").collect().is_empty()


@pytest.mark.parametrize(
    "dtype",
    [pl.Float32, pl.UInt64, pl.Int128, pl.Date, pl.Datetime("ms", "UTC"), pl.Time, pl.Decimal(9, 2)],
    ids=str,
)
def test_every_ordered_type_has_deciles(dtype):
    table = pl.DataFrame({"x": range(200)}).with_columns(pl.col("x").cast(dtype), y=pl.col("x") >= 80)
    with budget("coarse"):
        tree = pltree.CHAID().fit(table, "y")
    assert tree.transform(table)["prediction"].equals(table["y"])
    assert list(map(len, pltree.CHAID().candidate_splits(table, "y").collect()["groups"][0])) == [4, 6]


def test_without_scipy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with pytest.raises(pltree.MissingExtraError, match="'chaid'"):
        pltree.CHAID().fit(mixed_table(5), "y")


@pytest.mark.parametrize(
    "option", [{"alpha_merge": 2}, {"alpha_split": -1}, {"min_samples_leaf": 0}], ids=str
)
def test_a_bad_option_is_named(option):
    with pytest.raises(pltree.OptionError, match=next(iter(option))):
        pltree.CHAID(**option)

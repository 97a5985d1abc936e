"""The SQL of C4.5 and C5.0 on rows with a missing or unseen value, in each database that can be run."""

import random
from dataclasses import replace

import polars as pl
import pytest

import pltree
from pltree.model.answers import with_final_answers
from pltree.model.ensembles import Vote
from pltree.model.nodes import NodeTable
from tests.support.databases import in_sqlite
from tests.support.export_trees import balanced
from tests.support.node_builders import Reader, build, node, split

DTYPES = {"x": pl.Float64, "z": pl.Float64, "c": pl.String}


@pytest.fixture(params=["duckdb", "sqlite", "clickhouse", "postgres", "mysql"])
def dialect(request):
    return request.param


@pytest.fixture
def score(database):
    dialect, run = database
    return lambda model, rows, **options: run(rows, model.to_sql(dialect, **options))


def blending(root, **changes):
    model = build(root, DTYPES, unmatched="blend")
    model = replace(model, info=replace(model.info, **changes))
    return pltree.Tree(with_final_answers(model) if model.info.is_smoothed else model)


def frame(*rows):
    return pl.DataFrame(rows, DTYPES, orient="row")


def two_levels(red, blue, above):
    """A row with no x is divided between the leaf of its colour and the leaf `above` the cut."""
    colours = split("c", node(red, categories=["red"]), node(blue, categories=["blue"]), upper="5.0")
    return split("x", colours, node(above, lower="5.0"))


RED, BLUE, NEW = ((None, None, colour) for colour in ("red", "blue", "new"))


def assert_as_read(score, tree, rows):
    """Against a reading of the node table one row at a time."""
    reader = Reader(tree._model)
    shares = [reader.proba(row) for row in rows.to_dicts()]
    found = score(tree, rows, output="proba", label=tree.classes[0])
    assert found == pytest.approx([own[0] for own in shares], abs=1e-12)
    first = (next(k for k, share in enumerate(own) if share > max(own) - 1e-6) for own in shares)
    assert score(tree, rows) == [tree.classes[k] for k in first]


def test_a_blend_worked_by_hand(score):
    """Three quarters of a row go below the cut."""
    root, rows = two_levels({"a": 2}, {"b": 1}, {"b": 1}), frame(RED, BLUE, NEW, (1.0, None, None))
    assert score(blending(root), rows, output="proba", label="a") == pytest.approx([3 / 4, 0, 1 / 2, 2 / 3])
    assert score(blending(root), rows) == list("abaa")
    # The red row's leaves hold 3/4 * 2 + 1/4 * 1 rows. C5.0 adds one that has the root's shares.
    smoothed = score(blending(root, is_smoothed=True), rows[:1], output="proba", label="a")
    assert smoothed == pytest.approx([(7 / 4 * 3 / 4 + 1 / 2) / (7 / 4 + 1)])


@pytest.mark.parametrize(("lead", "winner"), [(0, "a"), (9e-7, "a"), (11e-7, "f")])
def test_shares_within_a_millionth_are_tied_however_far_apart_their_classes(lead, winner, score):
    root = two_levels({"a": 1}, dict.fromkeys("bcde", (1 - 2 * lead) / 4), {"f": 2 + 2 * lead})
    tree = blending(root)
    assert score(tree, frame(RED)) == [winner] == [tree.predict_row(frame(RED).row(0, named=True))]


def test_in_c50_a_tie_goes_to_the_commonest_class_alone_or_in_a_vote(score):
    tree = blending(two_levels({"a": 1}, {"b": 1}, {"b": 2}), is_smoothed=True)
    voting = pltree.Ensemble(Vote((tree._model,) * 3, tree._model.info))
    assert score(tree, frame(RED)) == score(voting, frame(RED)) == ["b"]
    assert score(voting, frame(RED), output="proba", label="b") == [1.0]


def test_with_costs_the_cheapest_class_that_has_a_share_is_predicted(score):
    """Predicting c costs least, but only the blue row can be a c."""
    costs = ((0.0, 9.0, 1.0), (1.0, 0.0, 1.0), (0.1, 0.1, 0.0))
    tree = blending(two_levels({"a": 2}, {"c": 1}, {"b": 1}), is_smoothed=True, costs=costs)
    assert score(tree, frame(RED, BLUE)) == ["b", "c"]


def test_a_chain_of_70_splits(score):
    below = {"feature": None, "counts": {"a": 1}, "children": ()}
    for depth in reversed(range(70)):
        rest = node(below["counts"], below["feature"], *below["children"], lower=f"{depth}.5")
        below = split("xz"[depth % 2], node({"ab"[depth % 3 > 0]: 1}, upper=f"{depth}.5"), rest)
    rows = frame((None, None, None), (None, 35.0, None), (68.0, None, None))
    assert_as_read(score, blending(below), rows)


def wide(width):
    rng = random.Random(0)

    def leaf(**branch):
        return node({rng.choice("abc"): rng.randint(1, 5)}, **branch)

    subtrees = (split("x", leaf(upper="0.5"), leaf(lower="0.5"), categories=[f"v{i}"]) for i in range(width))
    return blending(split("c", leaf(categories=["leaf"]), *subtrees, node({}, categories=["empty"])))


def test_a_split_into_many_subtrees(score):
    labels = [None, "new", "leaf", "empty", *(f"v{i}" for i in range(40))]
    assert_as_read(score, wide(40), frame(*((x, None, c) for c in labels for x in (None, 0.0))))


def test_the_length_follows_the_tree():
    assert len(wide(400).to_sql()) < 13 * len(wide(40).to_sql())


def test_sqlite_has_room_for_a_blend_of_its_deepest_tree():
    model = balanced(12)
    nodes = model.nodes.with_columns(takes_missing=pl.when(pl.col("node_id") > 0).then(False))
    tree = pltree.Tree(NodeTable(nodes, replace(model.info, unmatched="blend")))
    assert in_sqlite(pl.DataFrame({"x": [None, 1.0]}), tree.to_sql("sqlite")) == ["a", "b"]


def test_a_feature_may_have_the_name_of_a_part(score):
    rng = random.Random(0)
    rows = pl.DataFrame({name: [rng.random() for _ in range(200)] for name in ("parts", "part1")})
    rows = rows.with_columns(y=(pl.col("parts") * 3 // 1 + pl.col("part1") * 2 // 1 * 3).cast(pl.Int64))
    tree, rows = pltree.C45().fit(rows, "y"), rows.head(20).with_columns(parts=pl.lit(None, pl.Float64))
    assert score(tree, rows) == tree.transform(rows)["prediction"].to_list()


def test_sql_that_no_database_would_take_is_refused(monkeypatch):
    monkeypatch.setattr("pltree.export.sql.terms._MOST_REPEATED", 1000)
    with pytest.raises(pltree.LimitError, match="MB long"):
        wide(40).to_sql("mysql")

import datetime as dt
import json
import random
from itertools import pairwise
from pathlib import Path
from unittest import mock

import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pltree
from pltree.learners.incremental import update as updating
from tests.oracles.id3 import FEATURES, OPTIONS, Node, outline, random_table
from tests.support.comparing import assert_same_tree
from tests.support.datasets import DATA

LOAN = pl.read_parquet(DATA / "loan.parquet")
SAVED = Path(__file__).parents[1] / "saved" / "id5r_state_1.parquet"  # ID5R on 8 loans.
BOTH = pytest.mark.parametrize("learner", [pltree.ID4, pltree.ID5R])


def random_batches(seed):
    rng = random.Random(seed)
    table = random_table(rng, rng.randint(6, 50))
    if rng.random() < 0.3:  # Levels and classes then arrive late, and before the known ones in order.
        table = table.sort(rng.choice(["y", "p"]), descending=True, maintain_order=True)
    cuts = sorted([0, *rng.sample(range(1, table.height), 4), table.height])
    return [table[start:end] for start, end in pairwise(cuts)]


def fed(learner, batches, target="approved", **options):
    growing = learner.start(target=target, **options)
    for batch in batches:
        growing.update(batch)
    return growing


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_id5r_gives_id3s_tree_after_every_batch(seed, options):
    growing, seen = pltree.ID5R(**options).start(target="y", weight="w"), []
    for batch in random_batches(seed):
        growing.update(batch)
        seen.append(batch)
        expected = Node().update(pl.concat(seen).to_dicts(), FEATURES, **options)
        assert outline(growing.tree) == expected.outline()
    shuffled = pl.concat(seen).sample(fraction=1, shuffle=True, seed=seed)
    assert_same_tree(growing.tree, pltree.ID3(**options).fit(shuffled, "y", weight="w"))


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 10**6), options=OPTIONS)
def test_id4_follows_its_definition(seed, options):
    growing, expected = pltree.ID4(**options).start(target="y", weight="w"), Node()
    for batch in random_batches(seed):
        growing.update(batch)
        assert outline(growing.tree) == expected.update(batch.to_dicts(), FEATURES, **options).outline()


def test_one_loan_at_a_time_id4_forgets_what_id5r_keeps():
    id4, roots = pltree.ID4().start(target="approved"), []
    for row in LOAN.to_dicts():
        id4.update(row)
        roots.append(outline(id4.tree)[0])
    assert roots == [None] * 2 + ["has_job"] * 7 + ["owns_house"] * 6
    feature, n_rows, _, branches = outline(id4.tree)[3]["no"]
    assert (feature, n_rows, list(branches)) == ("has_job", 3, ["no"])

    id5r = fed(pltree.ID5R(), LOAN.to_dicts())
    assert_same_tree(id5r.tree, pltree.ID3().fit(LOAN, "approved"))
    applicant = pl.DataFrame({"owns_house": ["no"], "has_job": ["yes"]})
    chances = [applicant.select(each.tree.predict_proba()).item()["yes"] for each in (id4, id5r)]
    assert chances == pytest.approx([2 / 3, 1])


def test_id4s_tree_is_a_whole_tree_though_its_children_have_seen_fewer_rows(tmp_path):
    fed(pltree.ID4(), LOAN.iter_slices(1), features=pl.selectors.string()).tree.save(
        tmp_path / "tree.parquet"
    )
    tree = pltree.load(tmp_path / "tree.parquet")
    assert tree.rules().height > tree.n_leaves == 2
    assert tree.feature_importance()["importance"].sum() == pytest.approx(1)
    assert tree.prune_loss(100).n_leaves == tree.prune_cost_complexity(1).n_leaves == 1


@BOTH
def test_one_batch_and_fit_give_id3s_tree(learner):
    expected = pltree.ID3().fit(LOAN, "approved")
    assert_same_tree(fed(learner(), [DATA / "loan.csv"]).tree, expected)
    assert_same_tree(learner().fit(LOAN, "approved"), expected)


def test_id5r_with_more_categories_than_a_byte_holds_and_more_rows_than_one_read():
    row = pl.int_range(90_000)
    table = pl.select(p=row // 300, q=row.hash(1) % 5, r=row.hash(2) % 3).with_columns(
        y=(pl.col("p") % 3 + pl.col("q").cast(pl.Int64) + (row.hash(3) % 2).cast(pl.Int64)) // 2
    )
    growing = fed(pltree.ID5R(), [table[:70_000].lazy(), table[70_000:].to_arrow()], "y")
    assert_same_tree(growing.tree, pltree.ID3().fit(table, "y"))


def test_only_the_subtree_whose_best_feature_changed_is_regrown():
    growing = fed(pltree.ID5R(), [pl.concat([LOAN] * 19)])
    poor_owner = {"age": "young", "has_job": "no", "owns_house": "yes", "credit": "fair", "approved": "no"}
    with mock.patch.object(updating, "grow", wraps=updating.grow) as engine:
        growing.update(LOAN)
        assert not engine.called
        growing.update(poor_owner)
    regrown = sum(engine.call_args.args[0].collect(lambda rows: rows.columns["w"].sum()))
    assert (engine.call_count, regrown) == (1, 20 * 6 + 1)


def test_repeated_rows_take_no_room_and_id4_keeps_none():
    assert fed(pltree.ID5R(), [LOAN] * 6)._state.rows.height <= 2 * LOAN.n_unique()
    assert fed(pltree.ID4(), [LOAN] * 2)._state.rows.height == 0


def test_later_batches_are_matched_by_name_and_by_value():
    day = dt.date(2024, 2, 29)
    first = pl.DataFrame({"n": [1], "c": ["a"], "late": [None], "y": [0]}).cast({"c": pl.Enum(["a"])})
    second = pl.DataFrame({"y": [1.0, 1.0], "late": [day, None], "c": ["b", "a"], "n": [1.0, float("nan")]})
    third = {"extra": 0.5, "n": 1, "c": None, "late": None, "y": 2}
    whole = {
        "n": [1, 1, None, 1],
        "c": ["a", "b", "a", None],
        "late": [None, day, None, None],
        "y": [0, 1, 1, 2],
    }
    tree = fed(pltree.ID5R(), [first, second, third], "y").tree
    assert_same_tree(tree, pltree.ID3().fit(pl.DataFrame(whole), "y"))
    assert pl.DataFrame(whole).select(tree.predict()).to_series().to_list() == whole["y"]


def test_rows_that_do_not_count_change_nothing():
    loans = LOAN.with_columns(w=1)
    growing = fed(pltree.ID5R(), [loans.clear(), loans.with_columns(w=0)], weight="w", features=iter(["age"]))
    with pytest.raises(pltree.DataError, match="update"):
        print(growing.tree)
    growing.update(loans)
    with pytest.warns(pltree.PltreeWarning, match="1 row was left out"):
        growing.update({"age": "new", "approved": None, "w": 1})
    assert_same_tree(growing.tree, pltree.ID3().fit(LOAN, "approved", features=["age"]))


GOOD = pl.DataFrame({"n": [1, 2], "c": ["a", "b"], "y": [0.0, 1.0], "w": 1.0}).cast({"n": pl.Int8})
FURTHER = GOOD.with_columns(c=pl.Series(["0", "a"]), y=pl.Series([-1.0, 1.0]))


@pytest.fixture(scope="module")
def tree_of_both():
    return pltree.ID3().fit(pl.concat([GOOD, FURTHER]), "y", weight="w")


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (FURTHER.drop("c"), "feature 'c' is not in the data"),
        (FURTHER.drop("w"), "weight 'w' is not in the data"),
        (FURTHER.cast({"n": pl.String}), "'n' is String here"),
        (FURTHER.cast({"y": pl.String}), "'y' is String here"),
        (FURTHER.with_columns(n=300), "'n' holds 300, which does not fit the type Int8"),
        (FURTHER.with_columns(n=1.5), "'n' holds 1.5"),
        (FURTHER.with_columns(y=0.37), "CARTRegressor"),
        (FURTHER.with_columns(w=-2), "weight 'w' holds -2"),
        (FURTHER.with_columns(w=1.7e308), "add up to inf"),
        (FURTHER.lazy().with_columns(n=pl.col("c").cast(pl.Int8)), "conversion"),
        (FURTHER.to_dict(as_series=False), "A dict is one row"),
        ("absent.parquet", "absent.parquet"),
    ],
)
def test_a_refused_batch_loses_nothing(batch, message, tree_of_both):
    growing = fed(pltree.ID5R(), [GOOD], "y", weight="w")
    with pytest.raises(pltree.PltreeError, match=message):
        growing.update(batch)
    growing.update(FURTHER)
    assert_same_tree(growing.tree, tree_of_both)


@BOTH
def test_an_interrupted_update_loses_nothing(learner):
    growing = fed(learner(), [LOAN[:5]])
    with mock.patch.object(updating, "grow", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        growing.update(LOAN[5:])
    growing.update(LOAN[5:])
    assert_same_tree(growing.tree, fed(learner(), [LOAN[:5], LOAN[5:]]).tree)


@BOTH
def test_saving_and_resuming_between_batches_changes_nothing(learner, tmp_path):
    learner, path = learner(criterion="gain_ratio", max_depth=3), tmp_path / "state.parquet"
    first, *rest = [batch.with_columns(nothing=None) for batch in random_batches(5)]
    fed(learner, [first], "y", weight="w").save(path)
    for batch in rest:
        growing = pltree.resume(path)
        growing.update(batch)
        growing.save(path)
    expected = fed(learner, [first, *rest], "y", weight="w").tree
    assert_same_tree(pltree.resume(path).tree, expected)
    assert pltree.resume(path).tree.nodes.schema.metadata == expected.nodes.schema.metadata


def test_a_state_of_format_version_1_resumes():
    growing = pltree.resume(SAVED)
    growing.update(LOAN[8:])
    assert_same_tree(growing.tree, pltree.ID3().fit(LOAN, "approved"))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "state.parquet"
    path.write_bytes(b"old")
    full = mock.patch.object(pq.ParquetWriter, "write_table", side_effect=OSError("No space left on device"))
    with full, pytest.raises(pltree.LimitError, match="No space"):
        pltree.resume(SAVED).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def write_changed(path, column=None, version=1, **changes):
    table = pq.read_table(SAVED)
    fields = json.loads(table.schema.metadata[b"pltree_state"]) | {"format_version": version}
    frame = pl.DataFrame(table)
    if column is not None:
        changed = frame[column].item().struct.unnest().with_columns(**changes)
        frame = frame.with_columns(changed.to_struct(column).implode())
    frame.write_parquet(path, metadata={"pltree_state": json.dumps(fields)})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(SAVED.read_bytes()[:-20]), "Cannot resume from"),
        (lambda path: pltree.resume(SAVED).tree.save(path), "pltree.load"),
        (lambda path: write_changed(path, version=7), "version 7.*version 1"),
        (lambda path: write_changed(path, "nodes", parent=pl.col("parent") + 1), "nodes are damaged"),
        (lambda path: write_changed(path, "cells", code=pl.col("code") + 9), "counts are damaged"),
        (lambda path: write_changed(path, "rows", y=pl.col("y") + 1), "rows are damaged"),
    ],
)
def test_a_file_that_is_no_state_is_refused(write, message, tmp_path):
    write(tmp_path / "state.parquet")
    with pytest.raises(pltree.ModelFileError, match=message):
        pltree.resume(tmp_path / "state.parquet")


def test_times_within_one_second_are_one_category_in_every_batch():
    times = [dt.time(1), dt.time(9, 30), dt.time(9, 30, 0, 1), dt.time(23)]
    table = pl.DataFrame({"clock": times, "y": ["a", "b", "b", "c"]})
    growing = pltree.ID5R().start("y")
    growing.update(table)
    growing.update(table)
    assert table.select(growing.tree.predict()).to_series().to_list() == ["a", "b", "b", "c"]
    assert growing.tree.n_leaves == 3

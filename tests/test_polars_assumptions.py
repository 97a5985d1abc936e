"""Behaviour that the engine relies on, and that polars marks as unstable or does not promise."""

import re

import polars as pl
import pyarrow as pa
import pytest
from polars.io.plugins import register_io_source

import pltree
from pltree.engine import plan
from pltree.runtime.kernels import stable_order, sums_before
from pltree.runtime.runs import Runs
from tests.support.all_learners import LEARNERS, fit
from tests.support.budgets import budget
from tests.support.comparing import mixed_table


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float32, pl.Float64])
def test_bin_intervals_gives_the_place_of_the_first_edge_not_below_a_value(dtype):
    values, edges = pl.Series([0, 1, 2, 5, 6, None], dtype=dtype), pl.Series([1, 5], dtype=dtype)
    assert values.bin_intervals(edges, labels=False, right_closed=True).to_list() == [0, 0, 1, 1, 2, None]


def test_bin_intervals_keeps_large_integers_apart():
    values = pl.Series([2**53, 2**53 + 1])
    assert values.bin_intervals(values.head(1), labels=False, right_closed=True).to_list() == [0, 1]


def test_integer_sums_wrap_round_so_that_their_differences_are_exact():
    sums = pl.Series([2**62] * 5).cum_sum()
    assert (sums - sums.shift()).to_list()[1:] == [2**62] * 4


def test_arrows_integer_sums_wrap_round_too():
    sums = sums_before(pl.Series([2**62] * 5))
    assert (sums - sums.shift()).to_list()[1:] == [2**62] * 5


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.UInt32, pl.Int64])
def test_a_gather_checks_its_positions(dtype):
    """The engine has no unchecked gather, which would read foreign memory silently."""
    with pytest.raises(pl.exceptions.OutOfBoundsError):
        pl.Series([5.0, 7.0])[pl.Series([0, 1] * 150_000 + [2], dtype=dtype)]


@pytest.mark.parametrize("span", [7, 2**40])
@pytest.mark.parametrize("length", [100, 200_000])
def test_equal_keys_keep_their_order_and_nulls_come_first(length, span):
    keys = [None if row % 11 == 0 else row * row % 13 * span // 7 for row in range(length)]
    expected = sorted(range(length), key=lambda row: (keys[row] is not None, keys[row]))
    assert stable_order(pl.Series(keys)).to_list() == pl.Series(keys).arg_sort().to_list() == expected


def test_sums_of_narrow_lists_are_widened():
    assert Runs.of_sizes(pl.Series([300, 0])).sum(pl.Series([1] * 300, dtype=pl.UInt8)).to_list() == [300, 0]


def test_nan_is_above_every_number_but_is_no_maximum():
    gains = pl.Series([0.5, float("nan")])
    assert (gains.max(), (gains >= 0.5).to_list()) == (0.5, [True, True])


def test_pipe_with_dtype_runs_while_a_query_is_planned_and_leaves_no_python_in_it():
    seen = []

    def doubled(column, dtype):
        seen.append(dtype)
        return column * 2

    plan = pl.LazyFrame({"x": [1.5]}).select(pl.col("x").pipe_with_dtype(doubled))
    assert "python" not in plan.explain().lower()
    assert plan.collect().item() == 3
    assert set(seen) == {pl.Float64}


def test_collect_batches_gives_every_row_once_and_in_order():
    batches = list(pl.LazyFrame({"x": range(2500)}).collect_batches(chunk_size=1000, engine="streaming"))
    assert max(map(len, batches)) <= 1000
    assert pl.concat(batches)["x"].to_list() == list(range(2500))


def test_an_io_source_is_told_the_columns_and_is_read_only_when_collected():
    asked = []

    def scan(columns, predicate, n_rows, batch_size):
        asked.append(columns)
        yield pl.DataFrame({"x": [1], "y": [2]}).select(columns)

    plan = register_io_source(scan, schema={"x": pl.Int64, "y": pl.Int64}, is_pure=True).select("y")
    assert not asked
    assert plan.collect().rows() == [(2,)]
    assert asked == [["y"]]


def test_private_categories_number_their_labels_from_zero():
    pl.Series(["elsewhere"], dtype=pl.Categorical)
    column = pl.Series(["b", "a", "b"]).cast(pl.Categorical(pl.Categories.random()))
    assert sorted(column.to_physical().unique()) == [0, 1]
    assert column.dtype.categories.to_series()[column.to_physical()].to_list() == ["b", "a", "b"]


def test_concat_arr_lets_each_row_pick_its_own_column():
    rows = pl.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "pick": [1, 0]})
    assert rows.select(pl.concat_arr("a", "b").arr.get(pl.col("pick"))).to_series().to_list() == [3, 2]


def test_the_oldest_arrow_types_are_plain_strings_and_lists():
    schema = pl.DataFrame({"text": [["a"]]}).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    assert schema.field("text").type == pa.large_list(pa.large_string())


def test_the_newest_arrow_types_share_the_text_of_a_label_that_recurs():
    labels = pl.Series(["x" * 100]).gather([0] * 1000)
    assert labels.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size() < 20 * 1000


def test_every_unstable_call_is_pinned_above(tmp_path):
    table = mixed_table(30).drop("score", "w", "grade")
    table.write_ipc(tmp_path / "rows.arrow")
    with pl.Config(warn_unstable=True), pytest.warns(pl.exceptions.UnstableWarning) as caught:
        for name in "CART", "C45", "CHAID":
            for sizes in "default", "disk":
                with budget(sizes):
                    tree = fit(name, table.lazy())
            LEARNERS[name].candidate_splits(tmp_path / "rows.arrow", "y").collect()
            table.select(tree.predict(), tree.predict_proba(), tree.explain(), pltree.entropy("y"))
            tree.evaluate(table), tree.node_stats(table), tree.rules(), tree.nodes
        fit("ID5R", table.drop("real"))
        pltree.fit_pruned(pltree.CART(max_depth=2), table, "y", folds=2)
    used = {re.search(r"`([\w.]+)", str(warning.message))[1].rpartition(".")[2] for warning in caught}
    assert used <= {
        "bin_intervals",
        "pipe_with_dtype",
        "collect_batches",
        "register_io_source",
        "concat_arr",
        "hist",
    }


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_a_wrapping_cast_of_floats_saturates(dtype):
    values = pl.Series([float("-inf"), -3.0, 1.9, 70_000.0, float("inf")], dtype=dtype)
    assert values.cast(pl.UInt16, wrap_numerical=True).to_list() == [0, 0, 1, 65_535, 65_535]


@pytest.mark.parametrize("span", [4097, 65_536, 1_000_003, 2**22])
def test_hist_with_a_bin_for_each_integer_counts_each_in_its_own(span):
    counts = pl.int_range(span, dtype=pl.UInt32, eager=True).hist(
        bin_count=span, include_category=False, include_breakpoint=False
    )
    assert counts.shape == (span, 1)
    assert (counts.to_series() == 1).all()


def test_floats_of_ordinary_size_are_written_as_python_writes_them():
    numbers = [sign * 1.0137**power / 3 for power in range(-590, 2610) for sign in (1, -1)]
    numbers += [1e-4, 1e15, 100.0, 0.1 + 0.2, 123456789012345.5]
    assert pl.Series(numbers).cast(pl.String).to_list() == list(map(repr, numbers))


def test_the_last_value_scattered_to_a_place_stays():
    assert pl.Series([0, 0]).scatter(pl.Series([1, 1, 1]), pl.Series([5, 7, 6])).to_list() == [0, 6]


def test_one_list_can_be_sliced_at_many_places():
    starts, lengths = pl.lit(pl.Series([0, 2, 1])), pl.lit(pl.Series([2, 1, 2]))
    sliced = pl.DataFrame({"x": [4, 5, 6]}).select(pl.col("x").implode().list.slice(starts, lengths))
    assert sliced["x"].to_list() == [[4, 5], [6], [5, 6]]


def test_the_runs_of_a_struct_take_null_for_a_value():
    rows = pl.DataFrame({"a": [1, 1, 1, 2, 2], "b": [None, None, 3, 3, None]})
    assert rows.select(pl.struct("a", "b").rle_id()).to_series().to_list() == [0, 0, 1, 2, 3]


def test_the_engines_collect_runs_a_frame_that_is_used_twice_only_once():
    calls = []
    shared = pl.LazyFrame({"x": [1]}).map_batches(lambda rows: calls.append(rows.height) or rows)
    assert plan.collect(pl.concat([shared, shared.with_columns(pl.col("x") + 1)]))["x"].to_list() == [1, 2]
    assert calls == [1]

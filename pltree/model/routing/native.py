"""A flat tree as a native expression: a step for each depth, which takes every row one step down.

A row carries the `test` of its node: which feature, which cut, and the first of a run of *slots*, one for
each outcome that a row can have there. A feature that is only ever cut in two is compared with the cut as it
is, and has the outcomes below, above and missing. For any other, the outcome is the row's code.

A slot holds a child's place in the next depth. Place 0 of every depth stands for no node: it is where rows
are once they have passed a leaf, or when no branch takes them. The cost of a step follows the number of
features tested at that depth, and not the number of nodes.
"""

import operator
from collections import defaultdict

import polars as pl

from pltree.dataset.columns import Dtypes
from pltree.expressions import column, in_pairs, look_up, struct_of
from pltree.model.bounds import as_numbers
from pltree.model.routing.flat import FlatTrees
from pltree.model.routing.routes import Routes
from pltree.runtime.kernels import Columns, frame_of, joined, positions, repeated, true_positions
from pltree.runtime.runs import Runs

DEEPEST_PLAN = 64  # Each depth takes polars about 3 ms to plan, so a deeper tree is left to the walk.
SMALL_TABLE = 1 << 16  # A lookup with up to this many entries is always an array.
SPARSE_TABLE = 16  # A larger one is hashed if fewer than one in this many of its entries are filled.
CACHED_SLOTS = 1 << 13  # Up to here, a table with an entry for each slot stays in the processor's cache.
# What it costs to pick the rows that test a text feature at one depth, as a share of the cost of coding that
# feature in every row.
PICKING_COST = 0.2
# polars plans a chain of struct updates in cubic time, so the steps are nested in short chains.
SHORTEST_CHAIN, LONGEST_CHAIN = 6, 10

_ABOVE, _MISSING = 1, 2  # The outcomes of a cut. A value at or below the cut has the outcome 0.


def is_worth_hashing(size: int, filled: int) -> bool:
    return size > SMALL_TABLE and size > SPARSE_TABLE * filled


def end_node(routes: Routes, nodes: pl.DataFrame, root: pl.Expr, dtypes: Dtypes) -> pl.Expr:
    """The node at which each row ends, in a tree of several nodes. `root` is 0 for each row."""
    steps = _Steps(routes, nodes, [dtypes[coding.feature.name] for coding in routes.codings])
    return steps.descend(struct_of(steps.inputs | {"node": root}), range(nodes["depth"][-1])).struct.field(
        "node"
    )


class _Steps:
    """Builds a tree's step for each depth. `j` is a column's number, and `found` has each column's type.

    The steps work on a struct of the row's `node`, its `test`, and a field `x{j}` for each column.
    """

    def __init__(self, routes: Routes, nodes: pl.DataFrame, found: list[pl.DataType]) -> None:
        self._codings, self._found, tests = routes.codings, found, routes.flat.tests
        self._starts = [0, *nodes["depth"].rle().struct.field("len").cum_sum()]
        self._tested_at: list[list[int]] = [[] for _ in self._starts[2:]]  # The columns tested at each depth.
        cost_if_late: dict[int, float] = defaultdict(float)
        splits = nodes.select("depth", tests["column"], pl.col("weight") / nodes["weight"][0]).drop_nulls()
        for depth, j, share in splits.group_by("depth", "column").sum().sort("column").iter_rows():
            self._tested_at[depth].append(j)
            cost_if_late[j] += PICKING_COST + share
        # Coding text means hashing it, which costs as much as two steps. So a text feature that few rows are
        # tested on is coded *late*: inside the steps that test it, and for those rows alone.
        self._coded_late = {j for j, dtype in enumerate(found) if dtype == pl.String and cost_if_late[j] < 1}
        self._lay_out(routes.flat, nodes)
        self.inputs = {}
        for j, coding in enumerate(self._codings):
            values = column(coding.feature.name)
            self.inputs[f"x{j}"] = values if j in self._coded_late else self._input(j, values)

    def descend(self, rows: pl.Expr, depths: range) -> pl.Expr:
        """`rows`, a struct of `node` and the inputs, with `node` moved down through these depths."""
        if len(depths) > LONGEST_CHAIN:
            stride = max(SHORTEST_CHAIN, -(-len(depths) // LONGEST_CHAIN))
            for start in range(0, len(depths), stride):
                block = depths[start : start + stride]
                needed = sorted({j for depth in block for j in self._tested_at[depth]})
                inputs = pl.struct(pl.field("node"), *(pl.field(f"x{j}") for j in needed))
                rows = rows.struct.with_fields(node=self.descend(inputs, block).struct.field("node"))
            return rows
        node, test = pl.field("node"), self._test_of(depths[0], pl.field("node"))
        if depths[0] > 0:  # The root's test is a constant, which need not be carried.
            rows, test = rows.struct.with_fields(test=test), pl.field("test")
        for depth in depths[:-1]:
            rows = rows.struct.with_fields(
                node=node, test=self._of_child(self._tests_at(depth + 1), depth, test)
            )
            test = pl.field("test")
            node = pl.field("node") + test.struct["leap"]
        leaps = joined([repeated(0, 1, pl.Int32), self._at(depths[-1] + 1)["leap"]])
        return rows.struct.with_fields(node=node + self._of_child(leaps, depths[-1], test))

    def _lay_out(self, flat: FlatTrees, nodes: pl.DataFrame) -> None:
        """Make the table of tests, with a row for each node, and the slots of each depth.

        In that table, `leap` is a node's id less its parent's, and `tested` is 1 more than the number of its
        column, or 0 at a leaf. `width` is its number of slots, and `default` is the place that a slot holds
        unless it is listed in `_slots`.
        """
        tests, depth, node = flat.tests, nodes["depth"], positions(nodes.height)
        is_cut, first_below = tests["cut"].is_not_null(), pl.Series(self._starts[1:], dtype=pl.UInt32)[depth]
        cuts, left = self._cuts_by_type(tests), tests["left"]
        for own in cuts.values():  # A null cut lies below every value of its type, so all of them go right.
            left = tests["right"].zip_with(own.is_null(), left)

        def place(node: pl.Series, child: pl.Series) -> pl.Series:
            return (child + 1 - first_below[node]).set(child == node, 0)

        width = (
            pl.Series(flat.n_codes, dtype=pl.Int64)[tests["column"]].set(is_cut, _MISSING + 1).fill_null(0)
        )
        self._code_dtype = width.cast(pl.UInt32).shrink_dtype().dtype
        self._tests = nodes.select(
            *(own.fill_null(0).alias(name) for name, own in cuts.items()),
            leap=(pl.col("node_id") - pl.col("parent_id")).fill_null(0).cast(pl.Int32),
            tested=(tests["column"] + 1).fill_null(0).shrink_dtype(),
            width=width,
            default=place(node, left),
            first_slot=(Runs.of_equal(depth).sum_so_far(width) - width + 1).set(width == 0, 0),
        )
        inner, cut, listed = true_positions(width > 0), true_positions(is_cut), flat.listed
        outcomes = [
            (inner, is_cut[inner].cast(pl.UInt32) * _MISSING, tests["if_missing"][inner]),
            (cut, _ABOVE, tests["right"][cut]),
            (listed["node"], listed["code"], listed["child"]),
        ]
        slots = pl.concat(
            frame_of(
                {"depth": depth[at], "slot": self._tests["first_slot"][at] + code, "child": place(at, child)}
            )
            for at, code, child in outcomes
        )
        self._slots = slots.partition_by("depth", as_dict=True)

    def _cuts_by_type(self, tests: pl.DataFrame) -> Columns:
        """Each node's cut in the type of its column, so that the data need not be converted.

        Columns of one type share one such table, which is 0 at the other nodes.
        """
        self._cut_names: dict[int, str] = {}
        tables: Columns = {}
        for own in tests.with_row_index("node").drop_nulls("cut").partition_by("column"):
            cuts = self._codings[j := own["column"][0]].cuts(self._found[j])
            self._cut_names[j] = name = f"cut_{cuts.dtype}"
            table = tables.setdefault(name, repeated(0, tests.height, cuts.dtype))
            table.scatter(own["node"], joined([cuts.clear(1), cuts])[own["cut"]])
        return tables

    def _at(self, depth: int) -> pl.DataFrame:
        return self._tests[self._starts[depth] : self._starts[depth + 1]]

    def _is_hashed(self, depth: int) -> bool:
        return is_worth_hashing(int(self._at(depth)["width"].sum()), len(self._slots[(depth,)]))

    def _tests_at(self, depth: int) -> pl.Series:
        """The tests at one depth as structs, by place. Place 0 has a test of zeros.

        Only the fields that the depth needs are kept, since polars copies a table for every batch of rows.
        """
        cuts = {self._cut_names[j] for j in self._tested_at[depth] if j in self._cut_names}
        tests = self._at(depth)[
            *sorted(cuts), "leap", "tested", "first_slot", *["default"] * self._is_hashed(depth)
        ]
        zeros = pl.DataFrame([pl.Series(name, [0], dtype) for name, dtype in tests.schema.items()])
        return zeros.vstack(tests).rechunk().to_struct()

    def _test_of(self, depth: int, node: pl.Expr) -> pl.Expr:
        """The `test` of each row's node. A row that ended above this depth gets the test of zeros."""
        if depth == 0:
            root = self._tests_at(0).struct.unnest()
            return pl.struct(pl.lit(field[1], field.dtype).alias(field.name) for field in root)
        return look_up(self._tests_at(depth), (node - (self._starts[depth] - 1)).clip(lower_bound=0))

    def _of_child(self, table: pl.Series, depth: int, test: pl.Expr) -> pl.Expr:
        """Each row's entry in `table`, which has one for each place of the next depth."""
        listed, tests = self._slots[(depth,)], self._at(depth)
        slot = test.struct["first_slot"] + self._outcome(depth, test)
        if self._is_hashed(depth):
            place = slot.replace_strict(listed["slot"], listed["child"], default=test.struct["default"])
            return look_up(table, place)
        places = joined([repeated(0, 1, pl.UInt32), Runs.of_sizes(tests["width"]).spread(tests["default"])])
        places.scatter(listed["slot"], listed["child"])
        if len(places) <= CACHED_SLOTS:
            return look_up(table.gather(places), slot)
        return look_up(table, look_up(places, slot))

    def _outcome(self, depth: int, test: pl.Expr) -> pl.Expr:
        """Each row's outcome at its node, as a sum whose terms are 0 for the features not tested there."""
        above, terms = [], []
        for j in self._tested_at[depth]:
            is_tested, value = test.struct["tested"] == j + 1, pl.field(f"x{j}")
            if j in self._cut_names:
                above.append(is_tested & (value > test.struct[self._cut_names[j]]))
            else:
                code = self._input(j, value) if j in self._coded_late else value
                terms.append(pl.when(is_tested).then(code).otherwise(pl.lit(0, self._code_dtype)))
        # Each cast is spelled out, since those that polars would add check every value's range.
        if above:  # "false and null" is false, so this is null only where the tested value is.
            dtype = self._code_dtype if terms else pl.Int64()
            terms.append(pl.any_horizontal(above).cast(dtype).fill_null(pl.lit(_MISSING, dtype)))
        return in_pairs(operator.add, terms).cast(pl.Int64, wrap_numerical=True)

    def _input(self, j: int, values: pl.Expr) -> pl.Expr:
        """Column `j` as the steps read it: as numbers if it is compared with cuts, and otherwise as codes."""
        if j in self._cut_names:
            return as_numbers(values, self._found[j])
        return self._codings[j].expression(values, self._found[j]).cast(self._code_dtype, wrap_numerical=True)

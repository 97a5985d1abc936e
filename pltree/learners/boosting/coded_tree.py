"""A tree that has just been grown, made ready to send all the rows to their leaves by their codes."""

from collections.abc import Mapping

import polars as pl

from pltree.dataset.encoding import Encoding
from pltree.engine.output.grown import Grown
from pltree.model.routing import masks
from pltree.model.routing.walk import Walk, code_matrix
from pltree.runtime.kernels import (
    cast_unchecked,
    joined,
    or_else,
    positions,
    repeated,
    scattered,
    true_positions,
)
from pltree.runtime.keys import unsigned_dtype

_CODES_AT_ONCE = 2**23


class CodedTree:
    def __init__(self, grown: Grown, encoding: Encoding) -> None:
        tests, self.n_nodes, self._depth = grown.tests, grown.nodes.height, grown.nodes["depth"][-1]
        # A cut between the present and the missing values sends all the former left, seen or not.
        parts_missing = tests["next_value"].is_null() & tests["value"].is_not_null()
        cut = (encoding.n_codes[tests["feature"]] - 1).zip_with(parts_missing, tests["value"].cast(pl.UInt32))
        flat, self.features = grown.flat(cut, encoding.n_codes, _missing_branches(grown, encoding))
        self._way = masks.Masks(flat) if self.n_nodes <= masks.MOST_NODES else Walk(flat)

    def leaves(self, codes: Mapping[int, pl.Series], height: int) -> pl.Series:
        """The leaves of `height` rows, given the codes of each of the tested `features`."""
        columns = [codes[each] for each in self.features]
        if isinstance(self._way, masks.Masks):
            return self._way.leaves(columns, height)
        found, step = [positions(0)], max(1, _CODES_AT_ONCE // (len(columns) + 1))
        for first in range(0, height, step):
            count = min(step, height - first)
            rows = code_matrix([column.slice(first, count) for column in columns], count)
            found.append(
                self._way.descend(rows, positions(count), repeated(0, count, pl.UInt32), self._depth)
            )
        return cast_unchecked(joined(found), unsigned_dtype(self.n_nodes))


def _missing_branches(grown: Grown, encoding: Encoding) -> pl.Series:
    """For each test, the branch that missing values take, as do the categories that the sample lacked.

    Where the sample had no missing value it is the heavier child, as it will be in the node table.
    """
    tests, weight = grown.tests, grown.nodes["weight"]
    left = positions(tests.height) * 2 + 1
    by_test = or_else(tests["missing_branch"], (weight[left + 1] >= weight[left]).cast(pl.UInt32))
    # If no row is missing, the branch does not matter, and sending them left takes one step fewer.
    matters = pl.Series([codes.has_missing or codes.kind == "category" for codes in encoding.features])
    branch = scattered(len(weight), tests["node"], by_test.set(~matters[tests["feature"]], 0), None)
    listed = grown.categories[true_positions(grown.categories["code"] == 0)]
    return branch.scatter(listed["node"], listed["branch"])[tests["node"]]

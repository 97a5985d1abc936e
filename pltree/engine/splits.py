"""What a kind of split hands back to the level loop."""

from dataclasses import dataclass, field

import polars as pl

LEVELS = pl.Schema({"node": pl.UInt32, "code": pl.UInt32, "branch": pl.UInt32})
_NO_LEVELS = LEVELS.to_frame()


@dataclass(frozen=True)
class Splits:
    """`tests` has a row for each node that splits, in order: node, feature, gain, branches, and for a cut

    - `code`, and for a feature with raw values `value`: the last that goes to branch 0;
    - `next_code` and `next_value`: the first beyond the cut, where the threshold is to lie midway.
      A `next_code` of 0 says that only missing values lie beyond.

    Further columns go into the node table. `levels` gives the branch of each code at the nodes that have no
    cut, and that of code 0, the missing values, at any node. Where `shares` (node, branch, share) lists a
    node, its rows with missing values are divided among the branches.
    """

    tests: pl.DataFrame
    levels: pl.DataFrame = field(default_factory=lambda: _NO_LEVELS)
    shares: pl.DataFrame | None = None


TEST_COLUMNS = ("node", "feature", "gain", "branches", "code", "next_code", "value", "next_value")

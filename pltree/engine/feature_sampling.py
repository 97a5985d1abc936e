"""The features that a node of a forest may split on, which are drawn at random for each node.

Each node has a `seed` in its state, made from its parent's and its branch. So its draw does not depend on
when or where it is searched. The plan's candidates are those of the drawn features, or if they have none,
those of the others. The seed also decides a tie between features, so that the first is not favoured.
"""

from dataclasses import dataclass

import polars as pl

from pltree.runtime.kernels import cast_unchecked, joined, keep_rows, positions, tiled
from pltree.runtime.keys import pack
from pltree.runtime.random import RANGE, random_bits
from pltree.runtime.runs import Runs

DRAWN = pl.Schema(
    {
        "node": pl.UInt32,  # As in COUNTS. The rows are in order of node and feature.
        "feature": pl.UInt32,  # One that is searched there.
    }
)

_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class FeatureSampler:
    n_features: int
    n_drawn: int
    seed: int

    def root_seeds(self, trees: range) -> pl.Series:
        return random_bits(pl.Series(trees), self.seed, "root")

    def child_seeds(self, of_parents: pl.Series, branch: pl.Series) -> pl.Series:
        return random_bits(random_bits(of_parents, "child") + cast_unchecked(branch, pl.UInt32), "branch")

    def drawn(self, nodes: pl.Series, seeds: pl.Series) -> pl.DataFrame:
        """DRAWN, for these nodes, where `seeds` has those of all nodes."""
        runs = Runs.of_one_size(len(nodes), self.n_drawn)
        return pl.DataFrame({"node": runs.spread(nodes), "feature": self._subsets(seeds[nodes])})

    def undrawn(self, nodes: pl.Series, seeds: pl.Series) -> pl.DataFrame:
        """The same for the other features."""
        runs = Runs.of_one_size(len(nodes), self.n_features)
        drawn = self.drawn(positions(len(nodes)), seeds[nodes])
        is_left = (runs.ids < runs.count).scatter(runs.starts[drawn["node"]] + drawn["feature"], False)
        every = {"node": runs.spread(nodes), "feature": tiled(positions(self.n_features), len(nodes))}
        return pl.DataFrame(keep_rows(every, is_left))

    def priorities(self, seeds: pl.Series, feature: pl.Series) -> pl.Series:
        """A random number for each node's seed and feature. Of two features that tie, the lower wins."""
        return random_bits(seeds + feature, "tie")

    def _subsets(self, seeds: pl.Series) -> pl.Series:
        """A sorted subset for each seed, end to end: the features whose random numbers are the lowest."""
        found, size = [], self.n_features
        for start in range(0, len(seeds), step := max(1, _NUMBERS_AT_ONCE // size)):
            runs = Runs.of_one_size(len(some := seeds.slice(start, step)), size)
            # `random_bits` gives each number other bits, so no two features of a node tie.
            bits = random_bits(runs.spread(some) + runs.ranks, self.seed, "features")
            # One sort of all the nodes' numbers takes a small part of the time of `list.sort` on each node's.
            keys = pack([runs.ids, bits], [runs.count, RANGE])
            last_drawn = keys.sort(multithreaded=False)[runs.starts + (self.n_drawn - 1)]
            found.append(runs.ranks.filter(keys <= runs.spread(last_drawn)))
        return joined(found)

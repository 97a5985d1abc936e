"""Counting each feature's values for `fit_bins`, and writing its bins as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.encoding import Encoding
from pltree.dataset.load import EncodingOptions
from pltree.dataset.roles import Roles
from pltree.engine.accelerations.bin_layout import BinLayout, FeatureBins
from pltree.engine.accelerations.histograms import Histograms
from pltree.engine.category_penalty import less_charge
from pltree.engine.objectives.classes import Entropy
from pltree.engine.output.grown import Grown
from pltree.engine.output.table import to_model
from pltree.engine.rows import Rows
from pltree.engine.scale import Scale
from pltree.engine.splitter import CATEGORIES, SPLITS
from pltree.errors import DataError, OptionError, is_number, refusal
from pltree.evaluate.gains import information_value
from pltree.io.opening import Data
from pltree.learners import options
from pltree.learners.base import Learner, with_default_options
from pltree.learners.bins.partition import best_bins, cost_of
from pltree.measures import IntoExpr
from pltree.model.info import ModelInfo
from pltree.model.nodes import NodeTable
from pltree.models import Tree
from pltree.runtime.kernels import positions
from pltree.runtime.progress import Report
from pltree.runtime.runs import batches

_MOST_VALUES = 255  # A feature with more is first put into this many fine bins, which are never cut.
_FEW_CATEGORIES = 10  # More can fit a target by chance, so their bins must gain more than chance would.

_code, _w, _positives = pl.col("code"), pl.col("w"), pl.col("positives")


def fit_bins(
    data: Data,
    target: IntoExpr,
    *,
    max_bins: int = 6,
    min_share: float = 0.05,
    monotonic: bool = True,
    **fit_options: Any,
) -> dict[str, Tree]:
    """For a target of two classes: a tree on each feature alone, by falling information value.

    Args:
        max_bins: The most bins of a feature, besides the one that its missing values get.
        min_share: The least share of the weight that each of those bins has.
        monotonic: Whether an ordered feature's rate must only rise or only fall, whichever fits better.
        fit_options: Those of a learner's `fit`, such as `exclude`, `weight` and `memory_limit`.
    """
    learner = Binning(max_bins=max_bins, min_share=min_share, is_monotonic=monotonic)
    known = with_default_options(fit_options, fit_bins, "pltree.fit_bins", {}, without=("start", "by"))
    return learner.fit(data, target, **known)


@dataclass(frozen=True, kw_only=True)
class Binning(Learner[dict[str, Tree]]):
    max_bins: int = 6
    min_share: float = 0.05
    is_monotonic: bool = True

    def __post_init__(self) -> None:
        options.check_whole(self, "max_bins", 1, most=_MOST_VALUES)
        if not (is_number(self.min_share) and 0 <= self.min_share <= 1):
            raise refusal("min_share", self.min_share, "a share from 0 to 1")
        if not isinstance(self.is_monotonic, bool):
            raise refusal("monotonic", self.is_monotonic, "True or False")

    def _encoding_options(self) -> EncodingOptions:
        return EncodingOptions(max_bins=_MOST_VALUES, may_weigh_rows=False)

    def _candidates(self, rows: pl.LazyFrame, roles: Roles) -> pl.LazyFrame:
        raise OptionError(
            "Bins are chosen all together, and not from candidates. Use CART().candidate_splits."
        )

    def _fit(self, dataset: Dataset, roles: Roles, report: Report | None) -> dict[str, Tree]:
        encoding, trees = dataset.encoding, {}
        assert encoding.classes is not None
        if len(encoding.classes) != 2:
            raise DataError(
                f"fit_bins is for two classes, and {roles.target!r} has {len(encoding.classes):,}. "
                "Make it one class against the rest, with an expression."
            )
        for index, counts in _counts_by_feature(dataset):
            codes = replace(encoding.features[index], kind="category")
            branches = self._branches(counts, is_nominal=codes.feature.nominal)
            info = self._info(roles.with_only([codes.feature.name]), encoding.classes)
            trees[codes.feature.name] = _tree(
                counts.join(branches, on="code"), replace(encoding, features=(codes,)), info
            )
        in_order = sorted(trees, key=lambda name: -round(information_value(trees[name]), 12))
        return {name: Tree(trees[name]) for name in in_order}

    def _branches(self, counts: pl.DataFrame, *, is_nominal: bool) -> pl.DataFrame:
        """The `branch` of each `code` that occurs. That of the missing values, code 0, comes last."""
        values = counts.group_by(_code).agg(pl.sum("n"), _w.sum(), positives=_w.filter(label=1).sum())
        values, missing = values.filter(_code > 0).sort(_code), values.filter(code=0)
        if values.is_empty():
            return missing.select(_code, branch=_code)
        fine = pl.int_range(pl.len())
        if is_nominal:  # The best groups of categories are neighbours in order of their rate.
            values = values.sort((_positives / _w).round_sig_figs(12), _code)
            fine = (
                fine
                if values.height <= _MOST_VALUES
                else ((_w.cum_sum() - _w) / _w.sum() * _MOST_VALUES).floor().rle_id()
            )
        values = values.with_columns(fine=fine.cast(pl.Int64))
        positives, weights = values.group_by("fine", maintain_order=True).sum()["positives", "w"]
        least = self.min_share * float(counts["w"].sum()) * (1 - 1e-12)
        directions = (1, -1) if self.is_monotonic and not is_nominal else (0,)
        cost, ends = min(best_bins(positives, weights, self.max_bins, least, way) for way in directions)
        if is_nominal and values.height > _FEW_CATEGORIES and len(ends) > 1:
            whole = values.sum()
            gain = 1 - cost / cost_of(whole["positives"], whole["w"])
            ends = (
                ends if less_charge(gain, 1.0, pl.Series([values.height]), whole["n"])[0] > 0 else ends[-1:]
            )
        branches = values.select(_code, branch=pl.Series(ends).search_sorted(values["fine"], "right"))
        return pl.concat([branches, missing.select(_code, branch=_code + len(ends))])


def _counts_by_feature(dataset: Dataset) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each feature's rows `n`, their `w` as an integer and their `weight`, by `code` and `label`."""
    rows, encoding = Rows.at_roots(dataset), dataset.encoding
    objective, every = Entropy.of(rows), list(range(len(encoding.features)))
    root = objective.summarize(rows).nodes
    layout = BinLayout(encoding, [FeatureBins(codes.count) for codes in encoding.features])
    histograms = Histograms(rows, Scale.of(root, objective, rows.is_weighted), layout)
    for some in batches(encoding.n_codes.cast(pl.Int64) * 2, dataset.budget.counts):
        counts = histograms.binned(histograms.count(positions(1), every[some]))
        weight = _w / _w.sum() * root["weight"][0] if rows.is_weighted else _w.cast(pl.Float64)
        for own in counts.partition_by("feature"):
            yield own["feature"][0], own.select("code", "label", "n", "w", weight=weight)


def _tree(counts: pl.DataFrame, encoding: Encoding, info: ModelInfo) -> NodeTable:
    """A root with a leaf for each `branch` of the counts, or a root alone if they have only one."""
    n_branches = counts["branch"].n_unique()
    n_leaves = n_branches if n_branches > 1 else 0
    at_nodes = [pl.lit(0, pl.UInt32), *[pl.col("branch") + 1] * bool(n_leaves)]
    classes = pl.concat(
        counts.group_by(node.alias("node"), "label").agg(pl.sum("n", "weight")) for node in at_nodes
    )
    classes = classes.sort("node", "label").rechunk()
    node, is_leaf = pl.int_range(pl.len(), dtype=pl.UInt32), pl.int_range(pl.len()) > 0
    nodes = Entropy(None).summary_of(classes).nodes
    nodes = nodes.with_columns(
        parent=pl.when(is_leaf).then(node * 0), branch=pl.when(is_leaf).then(node - 1), depth=node.clip(0, 1)
    )
    tests, categories = SPLITS.to_frame(), CATEGORIES.to_frame()
    if n_leaves:
        cost = nodes["weight"] * nodes["impurity"]
        gain = max(0.0, (cost[0] - float(cost[1:].sum())) / nodes["weight"][0])
        tests = pl.DataFrame([{"node": 0, "feature": 0, "gain": gain, "n_branches": n_leaves}], SPLITS)
        categories = counts.select(pl.lit(0, pl.UInt32).alias("node"), "code", "branch").unique().rechunk()
    return to_model(Grown(nodes, classes, tests, categories), encoding, info)

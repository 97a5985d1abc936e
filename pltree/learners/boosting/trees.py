"""What the engine needs in order to grow a boosted tree: a kind of split, and a dataset in codes."""

from dataclasses import dataclass, replace
from operator import attrgetter

import polars as pl

from pltree.dataset.dataset import Dataset
from pltree.dataset.feature import Feature
from pltree.learners.cart.splitter import TIE, TwoWaySplitter
from pltree.runtime.kernels import positions


@dataclass(frozen=True)
class GradientSplitter(TwoWaySplitter):
    """CART's splits, of which only those that lower the loss are made."""

    reads_state = ("l2",)

    def best(self, candidates: pl.LazyFrame, nodes: pl.DataFrame) -> pl.LazyFrame:
        return super().best(candidates.filter(pl.col("gain") > TIE), nodes)


def in_codes(dataset: Dataset) -> Dataset:
    """The dataset with each code standing for itself, so that no round need look values up."""
    features = (
        codes
        if codes.kind == "category"
        else replace(
            codes,
            feature=Feature(codes.feature.name, pl.UInt32(), False),
            values=positions(codes.count).slice(1),
            kind="value",
        )
        for codes in dataset.encoding.features
    )
    encoding = replace(dataset.encoding, features=tuple(features))
    return dataset.recode(encoding, attrgetter("store"))

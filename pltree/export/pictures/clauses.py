"""The clause that each node adds to its rule on the page, with thresholds no longer than they need be."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import polars as pl

from pltree.export.pictures.summary import OR_MISSING
from pltree.export.regions import Region, paths, split_regions
from pltree.model.nodes import NodeTable

_LEAST_DIGITS, _MOST_DIGITS = 6, 15


def clauses(model: NodeTable) -> Iterator[tuple[str, str]]:
    """For each node, what its path says of the feature last tested: in a short form and an exact one."""
    tested = model.nodes["feature"].gather(model.nodes["parent_id"]).to_list()
    margins = _margins(model)

    @cache
    def shortened(name: str, bound: str, is_float32: bool) -> tuple[str, bool]:
        # LightGBM cuts one double above a midpoint, which would add ten digits to the midpoint's text.
        margin = 3 * math.ulp(float(bound)) if model.info.is_imported else margins[name, float(bound)]
        return shorten_cut(bound, margin, is_float32=is_float32)

    def readable(region: Region) -> str:
        feature = region.feature
        if region.only is not None or not feature.dtype.is_float() or not (region.lower or region.upper):
            return region.text
        lower, upper = (
            shortened(feature.name, bound, feature.dtype == pl.Float32) if bound else None
            for bound in (region.lower, region.upper)
        )
        text = region.name
        if upper:
            text = f"{text} {'<' if upper[1] else '<='} {upper[0]}"
        if lower and upper:
            text = f"{lower[0]} {'<=' if lower[1] else '<'} {text}"
        elif lower:
            text = f"{text} {'>=' if lower[1] else '>'} {lower[0]}"
        return text + OR_MISSING * region.missing

    for node, path in paths(split_regions(model)):
        yield (readable(path[tested[node]]), path[tested[node]].text) if node else ("", "")


def shorten_cut(bound: str, margin: float, *, is_float32: bool = False) -> tuple[str, bool]:
    """A short number that parts the training rows as the bound does, and whether it lies above the bound.

    If it does, `<=` must become `<`. Then a new value that is the short number itself also keeps its side.

    >>> shorten_cut("0.15000000000000002", 0.05), shorten_cut("43.349999999999994", 0.0)
    (('0.15', False), ('43.35', True))
    >>> shorten_cut("0.123456789012", 1e-8)
    ('0.12345679', True)
    """
    cut = float(bound)
    for digits in range(_LEAST_DIGITS, _MOST_DIGITS + 1):
        short = float(f"{cut:.{digits}g}")
        held = ctypes.c_float(short).value if is_float32 else short  # The value in the column's type.
        if abs(held - cut) < margin / 2 or cut <= held <= math.nextafter(cut, math.inf):
            return repr(short).removesuffix(".0"), held > cut
    return bound.removesuffix(".0"), False


def _margins(model: NodeTable) -> dict[tuple[str, float], float]:
    """By feature and threshold, the least margin of the nodes that cut there. It is 0 if unknown."""
    margins: dict[tuple[str, float], float] = defaultdict(float)
    if model.nodes.schema.get("margin") == pl.Float64:
        least = model.nodes.group_by("feature", "threshold").agg(pl.col("margin").fill_null(0).min())
        margins.update({(name, cut): margin for name, cut, margin in least.iter_rows()})
    return margins

"""From parts to shards of codes, in two steps: each part on its own, then what only all of them can tell."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from pltree.dataset import categories as levels
from pltree.dataset.binning import Bins
from pltree.dataset.encoding import Codes, Encoding, Grain
from pltree.dataset.reading import Reader
from pltree.errors import DataError, warn
from pltree.nodes.model import label_dtype
from pltree.runtime.distributed import Distributed, Rows
from pltree.runtime.shards import Columns, Scratch, Shard, code_name, keep_rows, raw_name
from pltree.runtime.threads import in_threads
from pltree.sources.parts import Part

# From the sorted classes and the rows of each, to a factor for each one's weight.
ClassWeights = Callable[[pl.Series, list[int]], list[float]]


@dataclass(frozen=True)
class EncodingOptions:
    regression: bool = False
    max_bins: int | None = None
    class_weights: ClassWeights | None = None
    fractional: bool = False  # Rows with missing values will be divided, and so need a weight.


@dataclass
class Found:
    """What a shard, or all of them, turned out to hold. Levels are listed by the name of their column."""

    rows: int = 0
    unlabelled: int = 0
    largest_target: float = 0.0
    levels: dict[str, pl.Series] = field(default_factory=dict)
    missing: set[int] = field(default_factory=set)
    incomplete: set[int] = field(default_factory=set)


Drafts = Distributed[tuple[Shard, Found]]


def draft_part(
    reader: Reader, bins: Mapping[int, Bins], keep_raw: bool, scratch: Scratch | None, part: Part
) -> tuple[Shard, Found]:
    names = [raw_name(index) for index in range(len(reader.roles.features))]
    return draft_columns(reader, bins, keep_raw, scratch, reader.read_and_count(part, names))


def draft_columns(
    reader: Reader,
    bins: Mapping[int, Bins],
    keep_raw: bool,
    scratch: Scratch | None,
    read: tuple[Columns, int],
    threads: int = 1,
) -> tuple[Shard, Found]:
    raw, unlabelled = read
    target = raw["y"]
    found = Found(len(target), unlabelled)
    columns = {"node": pl.zeros(len(target), pl.UInt32, eager=True), "y": target}
    if "w" in raw:
        columns["w"] = raw["w"]
    if reader.regression:
        found.largest_target = max(target.abs().top_k(1), default=0.0)
    else:
        columns["y"], classes = levels.number_levels(target)
        found.levels["y"] = classes.cast(label_dtype(classes.dtype))

    def encode_feature(index: int) -> None:
        values = raw.pop(raw_name(index))
        if values.has_nulls():
            found.missing.add(index)
        if index not in bins:
            columns[code_name(index)], own = levels.number_levels(values)
            found.levels[code_name(index)] = (
                own.dt.to_string("iso") if own.dtype == pl.Duration else own.cast(pl.String)
            )
            return
        columns[code_name(index)], complete = bins[index].encode(values)
        if not complete:
            found.incomplete.add(index)
            if keep_raw:
                columns[raw_name(index)] = values

    list(in_threads(encode_feature, range(len(reader.roles.features)), threads))
    return Shard.of(columns, scratch), found


def finish(
    drafts: Drafts, reader: Reader, bins: Mapping[int, Bins], options: EncodingOptions, bytes_per_row: int
) -> tuple[Rows, Encoding]:
    found = _merge(drafts, reader)
    columns = []
    for index, feature in enumerate(reader.roles.features):
        grain: Grain = "exact" if index not in found.incomplete else "binned" if options.max_bins else "raw"
        values = bins[index].edges if index in bins else found.levels[code_name(index)]
        columns.append(Codes(feature, values, grain, index in found.missing))
        if feature.nominal:
            levels.warn_about_levels(feature.name, values, found.rows)

    scale = 2.0 ** (math.frexp(found.largest_target or 1.0)[1] - 1)
    raw = {index: bins[index].edges for index, codes in enumerate(columns) if codes.grain == "raw"}
    rows = drafts.map(partial(_finish_shard, found.levels, raw, scale))
    classes = found.levels.get("y")
    weighted = reader.roles.weight is not None
    if classes is not None:
        levels.warn_about_classes(reader.roles.target, classes)
        if options.class_weights is not None or (options.fractional and found.missing and not weighted):
            factors = [1.0] * len(classes)
            if options.class_weights is not None:
                factors = options.class_weights(classes, _count_classes(rows, len(classes)))
            rows, weighted = rows.map(partial(_weigh_classes, pl.Series(factors, dtype=pl.Float64))), True

    sizes = list(rows.collect(_size)) if weighted else [(found.rows, float(found.rows))]
    n_rows, weight = sum(size[0] for size in sizes), sum(size[1] for size in sizes)
    if not 0 < weight < math.inf:
        cause = "class_weight" if reader.roles.weight is None else f"the weight {reader.roles.weight!r}"
        raise DataError(f"With {cause}, the rows' weights add up to {weight}. Rescale them.")
    return rows, Encoding(tuple(columns), classes, scale, weighted, n_rows, weight, bytes_per_row)


def _merge(drafts: Drafts, reader: Reader) -> Found:
    roles, total = reader.roles, Found()
    names = {code_name(index): feature.name for index, feature in enumerate(roles.features)}
    for found in drafts.collect(_found):
        total.rows += found.rows
        total.unlabelled += found.unlabelled
        total.largest_target = max(total.largest_target, found.largest_target)
        total.missing |= found.missing
        total.incomplete |= found.incomplete
        for name, own in found.levels.items():
            total.levels[name] = merged = levels.merge_levels(total.levels.get(name), own)
            if name == "y":
                levels.check_classes(roles.target, merged)
            else:
                levels.check_levels(names[name], merged)
    if not total.rows:
        raise no_rows(reader, total.unlabelled)
    if total.unlabelled:
        rows = "1 row was" if total.unlabelled == 1 else f"{total.unlabelled:,} rows were"
        warn(f"{rows} left out, because the target {roles.target!r} is missing there.")
    total.levels = {name: merged.sort() for name, merged in total.levels.items()}
    return total


def no_rows(reader: Reader, unlabelled: int) -> DataError:
    if unlabelled:
        return DataError(
            f"There are no rows to fit on: the target {reader.roles.target!r} is always missing."
        )
    weight = reader.roles.weight
    cause = "" if weight is None else f", or the weight {weight!r} is zero on all of them"
    return DataError(f"There are no rows to fit on: the data has none{cause}.")


def _found(draft: tuple[Shard, Found]) -> Found:
    return draft[1]


def _finish_shard(
    all_levels: Mapping[str, pl.Series],
    raw: Mapping[int, pl.Series],
    scale: float,
    draft: tuple[Shard, Found],
) -> Shard:
    shard, found = draft
    columns = shard.read([*all_levels, "y"])
    for name, own in found.levels.items():
        columns[name] = levels.renumber(columns[name], own, all_levels[name], first=int(name != "y"))
    if "y" not in all_levels:
        columns["y"] = columns["y"] / scale
    for index in raw.keys() - found.incomplete:  # Only another shard held values that are not edges.
        codes = shard.read([code_name(index)])[code_name(index)].cast(pl.UInt32)
        columns[raw_name(index)] = pl.concat([raw[index].clear(1), raw[index]])[codes]
    return shard.with_columns(columns)


def _count_classes(rows: Rows, n_classes: int) -> list[int]:
    totals = [0] * n_classes
    for counts in rows.collect(_class_sizes):
        for label, size in counts.iter_rows():
            totals[label] += size
    return totals


def _class_sizes(shard: Shard) -> pl.DataFrame:
    return shard.read(["y"])["y"].value_counts()


def _weigh_classes(factors: pl.Series, shard: Shard) -> Shard:
    columns = shard.read(["y", "w"])
    weight = factors[columns["y"].cast(pl.UInt32)] * columns.get("w", 1.0)
    if (weight > 0).all():
        return shard.with_columns({"w": weight})
    return shard.with_rows(keep_rows(shard.read() | {"w": weight}, weight > 0))


def _size(shard: Shard) -> tuple[int, float]:
    return shard.height, float(shard.read(["w"])["w"].sum())

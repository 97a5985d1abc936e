"""Reading a source once into encoded rows, in memory, on disk or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pltree.dataset.binning import Bins, choose_bins
from pltree.dataset.encode import Drafts, EncodingOptions, draft_columns, draft_part, finish, no_rows
from pltree.dataset.encoding import Encoding
from pltree.dataset.limits import within_limits
from pltree.dataset.reading import Reader
from pltree.dataset.roles import Roles
from pltree.dataset.sampling import draw_sample
from pltree.runtime.budget import Budget
from pltree.runtime.cluster import OnCluster, list_slots
from pltree.runtime.distributed import Distributed, Local, Rows, in_pairs
from pltree.runtime.shards import Columns, Scratch, raw_name
from pltree.runtime.threads import in_threads
from pltree.sources.opening import Source
from pltree.sources.parts import FramePart, Part

_WORTH_THREADS = 20_000


@dataclass(frozen=True)
class Training:
    """Encoded rows, with what is needed to work on them."""

    rows: Rows
    encoding: Encoding
    budget: Budget
    resident: bool  # Whether the rows are in this process's memory.
    n_rows: int  # How many are stored, with any that have reached a leaf.
    spare_bytes: int  # Room in memory for copies of rows...
    copied_bytes: int = 0  # ...and how much of it these rows take.

    @property
    def task_budget(self) -> Budget:
        """For a step on one shard. On a cluster it keeps to one thread, since Dask shares out the cores."""
        return self.budget if self.rows.is_local else replace(self.budget, threads=1)


def load(
    source: Source, roles: Roles, options: EncodingOptions, budget: Budget, scratch: Scratch, client: Any
) -> Training:
    reader = Reader(roles, options.regression)
    slots = [] if client is None else list_slots(client)
    found = source.parts(
        roles.columns, part_rows=budget.shard_rows, memory=budget.row_bytes // 2, scratch=scratch.new_path
    )
    heights = [part.rows for part in found]
    if not sum(heights):
        raise no_rows(reader, 0)
    names = [raw_name(index) for index in range(len(roles.features))]
    ordered = [index for index, feature in enumerate(roles.features) if not feature.nominal]
    keep_raw = options.max_bins is None
    threads = budget.threads if sum(heights) >= _WORTH_THREADS else 1
    drafts: Drafts

    if client is None and sum(heights) * len(roles.columns) <= budget.whole_values:
        whole = reader.read_and_count(_as_one(found), names)
        bins = _choose_bins(whole[0], ordered, options, budget, threads, is_whole=True)
        size, resident = _bytes_per_row(roles, bins, keep_raw), True
        drafts = Local([draft_columns(reader, bins, keep_raw, None, whole, threads)], budget.threads)
    else:
        parts: Distributed[Part] = (
            Local(found, threads) if client is None else OnCluster(client, found, max(1, len(slots)), slots)
        )
        sample = draw_sample(parts, heights, [names[i] for i in ordered], reader.read, budget.sample_rows)
        bins = _choose_bins(sample, ordered, options, budget, threads, is_whole=False)
        size = _bytes_per_row(roles, bins, keep_raw)
        held = sum(part.bytes_held for part in found)
        resident = client is None and held + size * sum(heights) <= budget.row_bytes
        place = None if resident or client is not None else scratch
        draft = partial(draft_part, reader, bins, keep_raw, place)
        drafts = parts.map(within_limits(draft, roles) if client is None else draft)
    rows, encoding = finish(drafts, reader, bins, options, size)
    if client is None and not resident and budget.is_roomy:
        rows = in_pairs(rows, budget)
    spare = budget.row_bytes - resident * size * encoding.n_rows
    return Training(rows, encoding, budget, resident, encoding.n_rows, spare)


def _as_one(parts: Sequence[Part]) -> Part:
    return (
        parts[0]
        if len(parts) == 1
        else FramePart(pl.concat([part.read(pl.LazyFrame.lazy) for part in parts]))
    )


def _choose_bins(
    sample: Columns,
    ordered: list[int],
    options: EncodingOptions,
    budget: Budget,
    threads: int,
    *,
    is_whole: bool,
) -> dict[int, Bins]:
    chosen = in_threads(
        lambda i: choose_bins(sample[raw_name(i)], options.max_bins, budget, is_whole=is_whole),
        ordered,
        threads,
    )
    return dict(zip(ordered, chosen, strict=True))


def _bytes_per_row(roles: Roles, bins: dict[int, Bins], keep_raw: bool) -> int:
    node_target_and_weight, code = 4 + 8 + 8, 2
    raw = sum(
        int(each.edges.head(1).estimated_size()) for each in bins.values() if keep_raw and each.is_in_doubt
    )
    return node_target_and_weight + code * len(roles.features) + raw

"""Refusing too many levels or classes as soon as they have been read, and not only after the last part."""

import threading
from collections import defaultdict
from collections.abc import Callable

import polars as pl

from pltree.dataset import categories as levels
from pltree.dataset.encode import Found
from pltree.dataset.roles import Roles
from pltree.runtime.shards import Shard, code_name
from pltree.sources.parts import Part

Draft = Callable[[Part], tuple[Shard, Found]]


def within_limits(draft: Draft, roles: Roles) -> Draft:
    """The same step, for threads of this process, with a running count of the levels that it finds."""
    names = {code_name(index): feature.name for index, feature in enumerate(roles.features)}
    seen: dict[str, list[pl.Series]] = defaultdict(list)
    lock = threading.Lock()

    def note(column: str, found: pl.Series) -> None:
        seen[column].append(found)
        if sum(map(len, seen[column])) > (levels.MOST_CLASSES if column == "y" else levels.MOST_LEVELS):
            seen[column] = [merged := pl.concat(seen[column]).drop_nulls().unique()]
            if column == "y":
                levels.check_classes(roles.target, merged)
            else:
                levels.check_levels(names[column], merged)

    def watched(part: Part) -> tuple[Shard, Found]:
        shard, found = draft(part)
        with lock:
            for column, own in found.levels.items():
                note(column, own)
        return shard, found

    return watched

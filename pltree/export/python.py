"""A model as the source of a Python module."""

import json
from importlib import resources
from typing import Any

from pltree.export.plain import to_plain
from pltree.model.base import Model

# The user's names and labels appear only inside literals that `ascii` wrote, so none can become code.
_ENDING = """

import json{imports}

CLASSES = {classes}
_SCORER = Scorer(json.loads({model}), CLASSES)
predict, predict_proba = _SCORER.predict, _SCORER.predict_proba
"""


def to_python(model: Model, classes: list[Any] | None) -> str:
    scorer = resources.files(__package__).joinpath("standalone.py").read_text(encoding="utf-8")
    is_zoned = getattr(model.info.target_dtype, "time_zone", None) is not None
    return scorer + _ENDING.format(
        imports="\nimport zoneinfo" * is_zoned,
        classes=ascii(classes),
        model=ascii(json.dumps(to_plain(model), separators=(",", ":"))),
    )

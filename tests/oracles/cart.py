"""CART's split search by brute force on Python lists. A row is a dict with the features, `y` and `w`."""

import math
from collections import defaultdict
from fractions import Fraction


def class_weights(rows):
    weights = defaultdict(Fraction)
    for row in rows:
        weights[row["y"]] += Fraction(row["w"])
    return weights


def weight(rows):
    return sum(Fraction(row["w"]) for row in rows)


def mean(rows):
    return sum(Fraction(row["w"]) * Fraction(row["y"]) for row in rows) / weight(rows)


def cost(rows, criterion):
    """Weight times impurity."""
    if criterion == "squared_error":
        centre = mean(rows)
        return sum(Fraction(row["w"]) * (Fraction(row["y"]) - centre) ** 2 for row in rows)
    if criterion == "poisson":
        centre = mean(rows)
        return sum(row["w"] * row["y"] * math.log(row["y"] / centre) for row in rows if row["y"])
    total, weights = weight(rows), class_weights(rows).values()
    if criterion == "gini":
        return total - sum(own * own for own in weights) / total
    return -sum(own * math.log2(own / total) for own in weights)


def ordered_splits(values):
    """(threshold, the values that go left), in the order that they win ties. None is missing."""
    present = sorted(set(values) - {None})
    for index in range(1, len(present)):
        threshold = (present[index - 1] + present[index]) / 2
        yield threshold, set(present[:index])
        if None in values:
            yield threshold, {*present[:index], None}
    if present and None in values:
        yield math.inf, set(present)


def categories_of(rows, name):
    return sorted({row[name] for row in rows}, key=lambda level: (level is None, level))


def every_subset(categories):
    for mask in range(1, 2 ** (len(categories) - 1)):
        yield {level for bit, level in enumerate(categories) if mask >> bit & 1}


def nominal_splits(rows, name, classes):
    categories = categories_of(rows, name)
    if classes is not None and len(classes) > 2 and len(categories) <= 10:
        yield from every_subset(categories)
        return
    groups = {level: [row for row in rows if row[name] == level] for level in categories}
    labels = [None] if classes is None else classes[1:] if len(classes) == 2 else sorted(class_weights(rows))
    for label in labels:
        rank = {
            level: mean(own) if label is None else class_weights(own)[label] / weight(own)
            for level, own in groups.items()
        }
        order = sorted(categories, key=lambda level: round(rank[level], 11))
        for index in range(1, len(order)):
            yield set(order[:index])


def cost_of_split(rows, name, left_values, criterion, least_rows):
    left = [row for row in rows if row[name] in left_values]
    right = [row for row in rows if row[name] not in left_values]
    if min(len(left), len(right)) < least_rows:
        return None
    if criterion == "poisson" and not (mean(left) and mean(right)):
        return None
    return cost(left, criterion) + cost(right, criterion)


def all_splits(rows, features, criterion, least_rows, classes):
    """(cost after, feature, threshold, left values) of each admissible split."""
    for name, is_nominal in features.items():
        if is_nominal:
            splits = ((None, left) for left in nominal_splits(rows, name, classes))
        else:
            splits = ordered_splits([row[name] for row in rows])
        for threshold, left in splits:
            if (after := cost_of_split(rows, name, left, criterion, least_rows)) is not None:
                yield after, name, threshold, left


def best_split(rows, features, criterion, least_rows, classes):
    splits = list(all_splits(rows, features, criterion, least_rows, classes))
    if not splits or len({row["y"] for row in rows}) == 1:
        return None
    good_enough = min(split[0] for split in splits) + cost(rows, criterion) * Fraction(1, 10**10)
    return next(split for split in splits if split[0] <= good_enough)


def takes(branch, value):
    """Whether a value follows a row of the node table."""
    if value is None:
        return branch["takes_missing"]
    if branch["categories"] is not None:
        return value in branch["categories"]
    lower, upper = branch["lower"], branch["upper"]
    return (lower is None or float(lower) < value) and (upper is None or value <= float(upper))

"""Parameters that have a value for each of the user's columns, by name or by index."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from sparsemlp._data.schema import Schema
from sparsemlp._validation import Array

_GROUP_FORMS = "a label for each feature, lists of the features in each group, or a group size"


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return a mapping unchanged, a pandas Series with labels as a dict, or else None."""
    if isinstance(value, Mapping):
        return value
    if not (hasattr(value, "iloc") and value.ndim == 1):
        return None
    keys = value.index.tolist()
    return None if keys == list(range(len(keys))) else dict(zip(keys, value.tolist(), strict=True))


def find_columns(
    name: str, keys: Any, schema: Schema, integers_are_labels: bool = False
) -> list[int]:
    """Return the indices of columns given by name or index.

    If `integers_are_labels`, integers refer to the labels of a frame that has integer labels.
    """
    label_indices = {label: j for j, label in enumerate(schema.labels or ())}
    indices = []
    for key in keys:
        is_integer = isinstance(key, Integral) and not isinstance(key, bool)
        j = int(key) if is_integer else -1
        if isinstance(key, str) or (
            is_integer and integers_are_labels and label_indices and schema.names is None
        ):
            j = label_indices.get(key, -1)
        if not 0 <= j < schema.n_columns:
            hint = " X has no column names." if isinstance(key, str) and not label_indices else ""
            raise ValueError(f"{name} names {key!r}, which is not a column of X.{hint}")
        indices.append(j)
    return indices


def expand_per_column(name: str, value: Any, schema: Schema, default: Any) -> Any:
    """Return an entry for each column in order. A dict or a Series may omit `default` ones."""
    mapping = as_mapping(value)
    if mapping is None and hasattr(value, "iloc") and schema.names is None and value.ndim == 1:
        mapping = value.to_dict() if len(value) == schema.n_columns else None
    if mapping is None:
        return value
    columns = find_columns(name, mapping, schema, integers_are_labels=True)
    if len(set(columns)) < len(value):
        raise ValueError(f"{name} names a column twice.")
    entries = dict(zip(columns, mapping.values(), strict=True))
    return [entries.get(j, default) for j in range(schema.n_columns)]


def parse_column_list(name: str, value: Any, schema: Schema) -> set[int]:
    """Return the indices of the columns in a list of names or indices, or in a mask."""
    if value is None:
        return set()
    if isinstance(value, str | Integral):
        value = [value]
    if not np.iterable(value):
        raise ValueError(f"{name} must list names or indices of columns; got {value!r}.")
    entries = list(value.values() if isinstance(value, Mapping) else value)
    if not (entries and all(isinstance(entry, bool | np.bool_) for entry in entries)):
        return set(find_columns(name, entries, schema))
    if len(mask := expand_per_column(name, value, schema, False)) != schema.n_columns:
        raise ValueError(f"{name} has {len(mask)} entries for {schema.n_columns} features.")
    return set(np.flatnonzero(mask).tolist())


def parse_monotonic_directions(monotonic_cst: Any, schema: Schema, n_classes: int) -> Array:
    """Return -1, 0 or 1 for each column."""
    if monotonic_cst is None:
        return np.zeros(schema.n_columns, int)
    directions = np.asarray(expand_per_column("monotonic_cst", monotonic_cst, schema, 0), object)
    if directions.shape != (schema.n_columns,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {schema.n_columns} columns, in "
            f"order or by name; got {monotonic_cst!r:.60}."
        )
    for j in np.flatnonzero(directions).tolist():
        prefix = f"monotonic_cst cannot hold for column {schema.get_label(j)!r}"
        if j in schema.categorical_indices:
            raise ValueError(
                f"{prefix}: it is a category, whose levels have no order. Give it an ordered "
                "categorical dtype."
            )
        if j in schema.text_indices:
            raise ValueError(f"{prefix}: it is read as text, which has no order.")
        if n_classes > 2:
            raise ValueError(
                f"{prefix}: with {n_classes} classes, as in softmax, one class's probability "
                "increases only as another's decreases. It needs two classes."
            )
    return directions.astype(int)


def parse_feature_groups(groups: Any, schema: Schema) -> Array:
    """Return each column's group index, in order of first appearance.

    `groups` is a label for each column, in order or by name; a list or dict of lists of columns;
    the size of consecutive groups; or None for no grouping. Each omitted column is its own group.
    """
    n_features = schema.n_columns
    if groups is None:
        return np.arange(n_features)
    if isinstance(groups, Integral) and not isinstance(groups, bool):
        if groups < 1 or n_features % int(groups):
            raise ValueError(f"groups={groups} does not divide the {n_features} features of X.")
        return np.arange(n_features) // int(groups)
    if isinstance(groups, str) or not np.iterable(groups):
        raise ValueError(f"groups must be {_GROUP_FORMS}; got {groups!r}.")
    items = list(groups.values() if isinstance(groups, Mapping) else groups)
    is_nested = [not isinstance(item, str) and np.iterable(item) for item in items]
    ungrouped = object()
    if all(is_nested):
        items = _label_group_members(items, schema, ungrouped)
    elif not any(is_nested):
        items = list(expand_per_column("groups", groups, schema, ungrouped))
    if len(items) != n_features or (any(is_nested) and not all(is_nested)):
        raise ValueError(
            f"groups must be {_GROUP_FORMS}. It has {len(items)} entries for {n_features} features."
        )
    if any(label is None or label != label for label in items):
        raise ValueError(
            "groups has a missing label. Give an ungrouped feature a label of its own."
        )
    group_indices: dict[Any, int] = {}
    labels = ((ungrouped, j) if label is ungrouped else label for j, label in enumerate(items))
    return np.array(
        [group_indices.setdefault(label, len(group_indices)) for label in labels], np.intp
    )


def _label_group_members(groups: list[Any], schema: Schema, ungrouped: object) -> list[Any]:
    labels = [ungrouped] * schema.n_columns
    members = [(label, member) for label, group in enumerate(groups) for member in group]
    columns = find_columns("groups", [member for _, member in members], schema)
    for j, (label, member) in zip(columns, members, strict=True):
        if labels[j] is not ungrouped:
            raise ValueError(f"groups lists {member!r} twice; groups must not overlap.")
        labels[j] = label
    return labels

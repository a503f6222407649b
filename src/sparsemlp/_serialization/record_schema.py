"""How one frozen data class is stored: its keys, its validation and its migrations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparsemlp._serialization.archive import VERSION

# A record's decoded values by stored key. Nested records are already built and up to date.
type Entries = dict[str, Any]
type Migration = Callable[[Entries], Entries]


@dataclass(frozen=True)
class RecordSchema:
    """The names in a file are `name` and the keys of `field_names`, never those in the code."""

    name: str
    record_class: type
    # Stored key -> field of `record_class`, in the current format version.
    field_names: Mapping[str, str]
    # Raises ValueError unless the record is valid by itself. It runs on writing and on reading.
    validate: Callable[[Any], None]
    # Format version -> the function that upgrades that version's entries to the next version's.
    migrations: Mapping[int, Migration] = field(default_factory=dict)

    def to_entries(self, record: Any) -> Entries:
        self.validate(record)
        return {key: getattr(record, name) for key, name in self.field_names.items()}

    def build_record(self, entries: Entries, version: int) -> Any:
        """The record whose entries were written in format `version`."""
        try:
            for source_version in range(version, VERSION):
                if source_version in self.migrations:
                    entries = self.migrations[source_version](entries)
        except KeyError as error:
            raise ValueError(f"its {self.name} record lacks the key {error}.") from None

        if unknown_keys := sorted(entries.keys() - self.field_names.keys()):
            raise ValueError(f"its {self.name} record has the unknown keys {unknown_keys!r:.80}.")
        if missing_keys := sorted(self.field_names.keys() - entries.keys()):
            raise ValueError(f"its {self.name} record lacks the keys {missing_keys}.")

        record = self.record_class(**{name: entries[key] for key, name in self.field_names.items()})
        self.validate(record)
        return record


def rename_keys(entries: Entries, **new_keys: str) -> Entries:
    """A copy of `entries` in which each `old_key="new_key"` is applied."""
    return {new_keys.get(key, key): value for key, value in entries.items()}

"""The recorder's memory, which is saved with the rows that follow from it."""

from collections.abc import Mapping
from typing import Generic, TypeVar

import msgspec

from scheduler.history.writer import Batch, as_json

Value = TypeVar("Value")


class Tracked(dict[str, Value], Generic[Value]):
    """Whoever changes a value in place calls `touch`."""

    def __init__(self, name: str, kind: type[Value], saved: Mapping[str, str]) -> None:
        self._prefix, decoder = f"{name} ", msgspec.json.Decoder(kind)
        own = (key for key in saved if key.startswith(self._prefix))
        super().__init__((key.removeprefix(self._prefix), decoder.decode(saved[key])) for key in own)
        self.unsaved: set[str] = set()

    def touch(self, key: str) -> None:
        self.unsaved.add(key)

    def put(self, key: str, value: Value) -> None:
        if self.get(key) != value:
            self[key] = value
            self.touch(key)

    def drop(self, key: str) -> None:
        if self.pop(key, None) is not None:
            self.touch(key)

    def save_to(self, batch: Batch) -> set[str]:
        """Returns the keys, to be marked again if the batch does not land."""
        keys, self.unsaved = self.unsaved, set()
        batch.tracked |= {self._prefix + key: as_json(self[key]) if key in self else None for key in keys}
        return keys

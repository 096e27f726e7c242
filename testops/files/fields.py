"""Taking typed values out of JSON that someone else wrote."""

from typing import Any, NoReturn

from testops.errors import UsageError

_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


class Field:
    """A JSON value that knows its file and its place, so that an error can name both."""

    def __init__(self, value: Any, origin: str, place: str = "") -> None:
        self.value, self._origin, self._place = value, origin, place

    def refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"{self._origin}: {self._place or 'the document'} {problem}")

    def must_be(self, rule: str) -> NoReturn:
        self.refuse(f"is {self.value!r:.60}; it must be {rule}")

    def of[T](self, kind: type[T]) -> T:
        if not isinstance(self.value, kind):
            self.must_be(_KINDS[kind])
        return self.value

    def get(self, key: str) -> Field | None:
        """A member that may be absent or null."""
        value = self.of(dict).get(key)
        place = f"{self._place}.{key}".lstrip(".")
        return None if value is None else Field(value, self._origin, place)

    def member(self, key: str) -> Field:
        return self.get(key) or self.refuse(f"has no {key}")

    def items(self, count: int | None = None) -> list[Field]:
        values = self.of(list)
        if count not in (None, len(values)):
            self.refuse(f"has {len(values)} entries; it must have {count}")
        return [Field(v, self._origin, f"{self._place}[{i}]") for i, v in enumerate(values)]

    def number(self) -> float:
        if type(self.value) not in (int, float) or not abs(self.value) <= 1e300:
            self.must_be("a finite number")
        return float(self.value)

    def integer(self) -> int:
        """Files made from a spreadsheet hold integers as 3.0."""
        if type(self.value) not in (int, float) or abs(self.value) >= 2**63 or self.value % 1:
            self.must_be("an integer")
        return int(self.value)

    def integers(self) -> tuple[int, ...]:
        return tuple(item.integer() for item in self.items())

"""Sizes that each run gives, and numbers that depend on them.

Code that writes a graph holds a `Size`, which never passes for a fixed number. Builders and
backends plan for the largest case, so in a shape they see an `Extent`, which counts as its bound.
"""

import operator
from abc import ABCMeta
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, NoReturn, Self

import numpy as np

from backend.errors import InvalidType

# A sum of multiples of extents, with the constant term under None.
type Linear = dict[Extent | None, int]

# Set while shapes hold bounds. It collects the conditions that each run has to check.
planning: ContextVar[list[Size] | None] = ContextVar("planning", default=None)


def with_bounds[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Inside the function, tensors' shapes hold `Extent`s and so serve as numbers."""

    @wraps(function)
    def planned(*args: P.args, **kwargs: P.kwargs) -> R:
        if planning.get() is not None:
            return function(*args, **kwargs)
        token = planning.set([])
        try:
            return function(*args, **kwargs)
        finally:
            planning.reset(token)

    return planned


class Extent(int, metaclass=ABCMeta):
    """A run-time size as a backend sees it. As a number it is its bound; it equals only itself."""

    name: str
    formula: Size | None  # for one that follows from others, as the length of `x[1:]` does
    symbol: Size
    derived: dict[Hashable, Extent]

    def __new__(cls, name: str, bound: int, formula: Size | None = None) -> Self:
        self = super().__new__(cls, bound)
        self.name, self.formula, self.derived = name, formula, {}
        self.symbol = _Symbol(self)
        return self

    def __eq__(self, other: object) -> bool:
        return self is other or self.symbol is other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.symbol)

    def __repr__(self) -> str:
        return f"{self.name}<={int(self)}"

    def clipped(self, skipped: int, most: int) -> Extent:
        """The length of a slice of this axis that leaves some elements out, and has a limit."""
        rest = self.symbol - skipped
        name = f"min({rest if skipped else self}, {most})"
        return self.derived.setdefault((skipped, most), Extent(name, most, Size(min, rest, most)))

    @property
    def is_clipped(self) -> bool:
        """Whether it follows only from slices such as `x[-3:]`, and so has a full length."""
        if self.formula is None:
            return False
        terms = self.formula.linear
        return terms is None or all(each.is_clipped for each in terms if each is not None)


def _divide(a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(a) / b)


def _power(a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(a) ** b)


_SIGNS: dict[Callable[..., Any], str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    _divide: "/",
    _power: "**",
}


def _arithmetic(function: Callable[..., Any], step: int) -> Callable[[Size, float | Size], Size]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, np.integer | np.floating):
            other = other.item()
        if not isinstance(other, int | float | Size):
            return NotImplemented
        return Size(function, *(self, other)[::step])

    return method


class Size:
    """A number that is known only when a plan runs: an extent, or arithmetic on extents.

    `+`, `-`, `*`, `/` and `**` give another. It can be an op's operand or real parameter, and a
    whole one can be an index, an end of a slice or an entry of a shape. Whatever needs its value
    at once, such as `int(n)`, `n == 8` or `n > 2`, raises `InvalidType`.
    """

    __slots__ = ("function", "key", "linear", "operands")
    __array_ufunc__ = None

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self.function = function
        self.operands = tuple(x.symbol if type(x) is Extent else x for x in operands)
        self.linear = _combined(function, self.operands)
        self.key: Hashable = (function, self.operands)
        if self.linear is not None:
            self.key = frozenset((id(each), n) for each, n in self.linear.items())

    def value(self, sizes: Mapping[Extent, int] | None = None) -> Any:
        """Its value when the extents have these sizes, or else their bounds."""
        return self.function(*(x.value(sizes) if isinstance(x, Size) else x for x in self.operands))

    def extents(self) -> Iterator[Extent]:
        """The extents that a run must give for this to have a value."""
        for x in self.operands:
            if isinstance(x, Size):
                yield from x.extents()

    def as_size(self) -> int:
        """As an entry of a shape: a fixed number, or the same `Extent` for the same sum."""
        if self.linear is None:
            self._refuse()
        terms = {each: n for each, n in self.linear.items() if each is not None}
        constant = self.linear.get(None, 0)
        if not terms:
            return constant
        first = min(terms, key=id)
        if self.linear == {first: 1}:
            return first
        bound = constant + sum(int(each) * n for each, n in terms.items() if n > 0)
        if bound <= 0:
            return bound
        return first.derived.setdefault(self.key, Extent(str(self), bound, self))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidType(
            f"{self} has no value until the plan runs; it takes + - * / and **, "
            "and serves as an index, an operand or a real parameter"
        )

    __add__, __radd__ = _arithmetic(operator.add, 1), _arithmetic(operator.add, -1)
    __sub__, __rsub__ = _arithmetic(operator.sub, 1), _arithmetic(operator.sub, -1)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1), _arithmetic(operator.mul, -1)
    __truediv__, __rtruediv__ = _arithmetic(_divide, 1), _arithmetic(_divide, -1)
    __pow__, __rpow__ = _arithmetic(_power, 1), _arithmetic(_power, -1)
    __index__ = __int__ = __float__ = __bool__ = __round__ = __abs__ = __array__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __divmod__ = __rdivmod__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __and__ = __rand__ = _refuse

    def __neg__(self) -> Size:
        return Size(operator.sub, 0, self)

    def __eq__(self, other: object) -> bool:
        """Refused unless every run would give one answer. A builder compares the formulas."""
        if isinstance(other, Size) and self.key == other.key:
            return True
        if type(other) is Extent or not isinstance(other, Size | int | float | np.number):
            return NotImplemented
        if planning.get() is not None:
            return False
        number = other.item() if isinstance(other, np.number) else other
        terms = _combined(operator.sub, (self, number))
        if terms is None:
            self._refuse()
        constant = terms.pop(None, 0)
        ends = [int(each) * n for each, n in terms.items() if each is not None]
        if terms and sum(min(x, 0) for x in ends) <= -constant <= sum(max(x, 0) for x in ends):
            self._refuse()
        return not terms and not constant

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        if self.function in _SIGNS:
            return "({1} {0} {2})".format(_SIGNS[self.function], *self.operands)
        return str(next(x for x in self.operands if isinstance(x, Size)))


@Extent.register
class _Symbol(Size):
    """An extent, as the code that writes a graph holds it."""

    __slots__ = ("extent",)

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        self.key = frozenset({(id(extent), 1)})
        extent.symbol = self  # its hash is this one's
        self.linear = {extent: 1}

    def value(self, sizes: Mapping[Extent, int] | None = None) -> int:
        if sizes is None:
            return int(self.extent)
        formula = self.extent.formula
        return sizes[self.extent] if formula is None else max(0, int(formula.value(sizes)))

    def extents(self) -> Iterator[Extent]:
        formula = self.extent.formula
        return iter((self.extent,)) if formula is None else formula.extents()

    def __repr__(self) -> str:
        return repr(self.extent)


def _combined(function: Callable[..., Any], operands: tuple[Any, ...]) -> Linear | None:
    """The result as a sum of whole multiples of extents, if it is one."""
    if function not in (operator.add, operator.sub, operator.mul):
        return None
    a, b = ({None: x} if isinstance(x, int) else getattr(x, "linear", None) for x in operands)
    if a is None or b is None:
        return None
    if function is operator.mul:
        factor, terms = (a, b) if a.keys() <= {None} else (b, a)
        if not factor.keys() <= {None}:
            return None
        total = {each: n * factor.get(None, 0) for each, n in terms.items()}
    else:
        total = {each: function(a.get(each, 0), b.get(each, 0)) for each in a | b}
    return {each: n for each, n in total.items() if n}


def symbolic(size: Any) -> Any:
    """An entry of a shape, in the form whose arithmetic follows each run's size."""
    return size.symbol if type(size) is Extent else size


def holds_size(value: Any) -> bool:
    """Whether a parameter depends on an extent."""
    if isinstance(value, (tuple, list)):
        return any(map(holds_size, value))
    return isinstance(value, Size) or type(value) is Extent

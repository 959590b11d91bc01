"""Arithmetic on sizes that are not known until a step runs, such as the number of rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import count

_symbols = count()


@dataclass(frozen=True)
class Symbolic:
    """A positive number times some unknown sizes, each of which a symbol stands for."""

    factor: int
    symbols: tuple[int, ...]


# None is an integer of which nothing is known, not even that it equals itself.
Size = int | Symbolic | None


def unknown_size() -> Symbolic:
    return Symbolic(1, (next(_symbols),))


def times(a: Size, b: Size) -> Size:
    if a is None or b is None:
        return None
    (first, these), (second, those) = _parts(a), _parts(b)
    return _size(first * second, [*these, *those])


def product(sizes: Iterable[Size]) -> Size:
    one: Size = 1
    return reduce(times, sizes, one)


def quotient(a: Size, b: Size) -> Size:
    """`a / b`, if that is a whole number whatever the symbols stand for."""
    if a is None or b is None:
        return None
    (first, these), (second, those) = _parts(a), _parts(b)
    left = list(these)
    for symbol in those:
        if symbol not in left:
            return None
        left.remove(symbol)
    return _size(first // second, left) if second and first % second == 0 else None


def plus(a: Size, b: Size, sign: int = 1) -> Size:
    if a is None or b is None:
        return None
    (first, these), (second, those) = _parts(a), _parts(b)
    if first and second and these != those:
        return None
    return _size(first + sign * second, these or those)


def is_multiple(size: Size, of: Size) -> bool:
    share = quotient(size, of)
    return isinstance(share, Symbolic) or (share is not None and share > 0)


def _parts(size: int | Symbolic) -> tuple[int, tuple[int, ...]]:
    return (size.factor, size.symbols) if isinstance(size, Symbolic) else (int(size), ())


def _size(factor: int, symbols: Iterable[int]) -> Size:
    ordered = tuple(sorted(symbols))
    if not ordered or factor == 0:
        return factor
    return Symbolic(factor, ordered) if factor > 0 else None

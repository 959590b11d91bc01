"""Arithmetic on sizes that are not known, held to the same arithmetic on numbers."""

import math
import operator
import random

import pytest
from tensor_operator._graph.sizes import Symbolic, is_multiple, plus, quotient, times, unknown_size

ROWS, LENGTH = unknown_size(), unknown_size()


def any_size(chance):
    size = chance.choice([-1, 0, 1, 2, 3, 6])
    for _ in range(chance.randint(0, 2) if size > 0 else 0):
        size = times(size, chance.choice([ROWS, LENGTH]))
    return size


def number(size, meanings):
    if isinstance(size, Symbolic):
        return size.factor * math.prod(meanings[it] for it in size.symbols)
    return size


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (times, operator.mul),
        (plus, operator.add),
        (lambda a, b: plus(a, b, sign=-1), operator.sub),
        (quotient, operator.truediv),
    ],
    ids=["times", "plus", "minus", "quotient"],
)
def test_a_result_holds_whatever_the_symbols_stand_for(ours, theirs):
    chance, answers = random.Random(0), 0
    for _ in range(2000):
        a, b = any_size(chance), any_size(chance)
        meanings = {it.symbols[0]: chance.randint(1, 9) for it in (ROWS, LENGTH)}
        if (result := ours(a, b)) is not None:
            answers += 1
            assert number(result, meanings) == theirs(number(a, meanings), number(b, meanings))
    assert answers > 400


@pytest.mark.parametrize(
    ("size", "rows", "expected"),
    [
        (ROWS, ROWS, True),
        (times(times(3, LENGTH), ROWS), ROWS, True),
        (LENGTH, ROWS, False),
        (64, ROWS, False),
        (None, ROWS, False),
        (64, 32, True),
        (times(32, LENGTH), 32, True),
        (times(16, LENGTH), 32, False),
        (0, 32, False),
        (-32, 32, False),
    ],
)
def test_only_what_must_divide_among_the_rows_is_a_multiple(size, rows, expected):
    assert is_multiple(size, rows) == expected

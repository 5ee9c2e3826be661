"""The `where` filter: a small language of comparisons, parsed here and never run as code."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from msvd.errors import InputError

_COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SYNONYMS = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not"}
_TOKEN = re.compile(
    r"""[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w) | \w+ | `[^`]*` | "[^"]*" | '[^']*'
    | [=!<>]= | <> | && | \|\| | \S""",
    re.VERBOSE,
)
_MAX_DEPTH = 50

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class _Name:
    name: str


@dataclass(frozen=True)
class Filter:
    """A condition on rows: an operator, and its operands or sub-conditions."""

    operator: str
    operands: tuple[Any, ...]

    @property
    def names(self) -> set[str]:
        """The columns that the condition depends on."""
        nested = (operand.names for operand in self.operands if isinstance(operand, Filter))
        return {operand.name for operand in self.operands if isinstance(operand, _Name)}.union(
            *nested
        )

    def keep(self, values: Values) -> np.ndarray:
        """Which rows meet the condition. One that depends on a missing value does not."""
        return self._truth(values) == 1

    def _truth(self, values: Values) -> np.ndarray:
        """1 for true, -1 for false and 0 for unknown, so that `not` leaves unknown unknown."""
        if self.operator == "not":
            return -self.operands[0]._truth(values)
        if self.operator in ("and", "or"):
            combine = np.minimum if self.operator == "and" else np.maximum
            return combine.reduce([operand._truth(values) for operand in self.operands])
        left, right = (values[o.name] if isinstance(o, _Name) else o for o in self.operands)
        truth = np.where(_COMPARISONS[self.operator](left, right), np.int8(1), np.int8(-1))
        return truth * ((left == left) & (right == right))


def parse_filter(text: str, dtypes: Mapping[str, np.dtype]) -> Filter:
    """Parse a condition such as `classification in (2, 9) and z < 100` on the given columns."""
    parser = _Parser(text, dtypes)
    condition = parser.any_of(depth=0)
    if parser.tokens:
        parser.fail(f"{parser.tokens[-1]!r} is not expected here")
    return condition


class _Parser:
    def __init__(self, text: str, dtypes: Mapping[str, np.dtype]) -> None:
        self.text, self.dtypes = text, dtypes
        self.tokens = [_SYNONYMS.get(token, token) for token in reversed(_TOKEN.findall(text))]

    def fail(self, cause: str) -> NoReturn:
        raise InputError(
            f"--where {self.text!r}: {cause}. Write a condition such as "
            '"classification in (2, 9) and z < 100"; put `back quotes` around an unusual name.'
        )

    def accept(self, *words: str) -> str | None:
        if self.tokens and self.tokens[-1].lower() in words:
            return self.tokens.pop().lower()
        return None

    def expect(self, *words: str) -> None:
        if not self.accept(*words):
            self.fail(f"{words[0]!r} is missing")

    def any_of(self, depth: int) -> Filter:
        terms = [self.all_of(depth)]
        while self.accept("or"):
            terms.append(self.all_of(depth))
        return Filter("or", tuple(terms))

    def all_of(self, depth: int) -> Filter:
        terms = [self.term(depth)]
        while self.accept("and"):
            terms.append(self.term(depth))
        return Filter("and", tuple(terms))

    def term(self, depth: int) -> Filter:
        if depth > _MAX_DEPTH:
            self.fail("it is nested too deeply")
        if self.accept("not"):
            return Filter("not", (self.term(depth + 1),))
        if self.accept("("):
            inner = self.any_of(depth + 1)
            self.expect(")")
            return inner
        left = self.operand()
        if self.accept("not"):
            self.expect("in")
            return Filter("not", (self.membership(left),))
        if self.accept("in"):
            return self.membership(left)
        chain = []
        while sign := self.accept(*_COMPARISONS):
            right = self.operand()
            chain.append(self.comparison(sign, left, right))
            left = right
        return Filter("and", tuple(chain)) if chain else self.comparison("!=", left, 0)

    def membership(self, left: Any) -> Filter:
        self.expect("(", "[", "{")
        options = [self.comparison("==", left, self.operand())]
        while self.accept(",") and self.tokens and self.tokens[-1] not in ")]}":
            options.append(self.comparison("==", left, self.operand()))
        self.expect(")", "]", "}")
        return Filter("or", tuple(options))

    def operand(self) -> Any:
        if not self.tokens:
            self.fail("it ends too early")
        token = self.tokens.pop()
        if len(token) > 1 and token[0] in "\"'":
            return token[1:-1]
        if re.fullmatch(r"[-+]?\d{1,19}", token):
            return int(token)
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", token):
            return float(token)
        if token.lower() in ("true", "false"):
            return int(token.lower() == "true")
        if not re.fullmatch(r"\w+|`.*`", token):
            self.fail(f"{token!r} is not expected here")
        name = token.strip("`")
        matches = [known for known in self.dtypes if known.lower() == name.lower()]
        if name not in matches and len(matches) != 1:
            self.fail(f"there is no column {name!r} among {', '.join(list(self.dtypes)[:40])}")
        return _Name(name if name in matches else matches[0])

    def comparison(self, sign: str, left: Any, right: Any) -> Filter:
        if not isinstance(left, _Name) and not isinstance(right, _Name):
            self.fail(f"{left!r} is not compared with a column")
        kinds = {self.kind(left), self.kind(right)}
        if kinds == {"times", "text"}:
            left, right = (self.time(o) if isinstance(o, str) else o for o in (left, right))
            kinds = {self.kind(left), self.kind(right)}
        if len(kinds) > 1:
            self.fail(f"it compares {self.kind(left)} with {self.kind(right)}")
        return Filter(sign, (left, right))

    def kind(self, operand: Any) -> str:
        is_column = isinstance(operand, _Name)
        dtype = self.dtypes[operand.name] if is_column else np.asarray(operand).dtype
        return {"T": "text", "U": "text", "M": "times"}.get(dtype.kind, "numbers")

    def time(self, text: str) -> np.datetime64:
        try:
            return np.datetime64(text)
        except ValueError:
            self.fail(f"{text!r} is not a time such as '2024-05-31T12:00'")

"""Polynomials in several variables, and their normal forms modulo a set of equations."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

#: The sorted indices of a monomial's variables: x₀²·x₃ is (0, 0, 3).
Monomial = tuple[int, ...]
Terms = dict[Monomial, float]

MAX_MONOMIALS = 200_000
_CANCELLATION_TOLERANCE = 1e-10  # relative to the largest summand


class Polynomial:
    """A real polynomial. Build it from `variables` and numbers with ``+ - * / **``."""

    def __init__(self, terms: Mapping[Monomial, float]) -> None:
        self.terms = _collect_terms((tuple(sorted(m)), float(c)) for m, c in terms.items())

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    def __add__(self, other: Any) -> "Polynomial":
        return Polynomial(
            _collect_terms([*self.terms.items(), *as_polynomial(other).terms.items()])
        )

    def __mul__(self, other: Any) -> "Polynomial":
        pairs = itertools.product(self.terms.items(), as_polynomial(other).terms.items())
        return Polynomial(
            _collect_terms((multiply_monomials(m, n), a * b) for (m, a), (n, b) in pairs)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: Any) -> "Polynomial":
        return self + -other

    def __rsub__(self, other: Any) -> "Polynomial":
        return -self + other

    def __truediv__(self, number: float) -> "Polynomial":
        return self * (1 / number)

    def __pow__(self, exponent: int) -> "Polynomial":
        if exponent < 0 or exponent != int(exponent):
            raise ValueError(
                f"A polynomial's exponent must be a non-negative integer, got {exponent}."
            )
        return math.prod([self] * int(exponent), start=Polynomial({(): 1.0}))

    def __repr__(self) -> str:
        return f"Polynomial({self.terms})"


def variables(count: int) -> list[Polynomial]:
    """Create the polynomials x₀, x₁, ….

    Parameters
    ----------
    count : int
        The number of variables.

    Returns
    -------
    list of Polynomial
    """
    return [Polynomial({(index,): 1.0}) for index in range(count)]


def as_polynomial(value: Any) -> Polynomial:
    if not isinstance(value, Polynomial | Real):
        raise TypeError(f"Expected a polynomial or a real number, got {value!r}.")
    return value if isinstance(value, Polynomial) else Polynomial({(): float(value)})


def multiply_monomials(left: Monomial, right: Monomial) -> Monomial:
    return tuple(sorted(left + right))


def generate_monomials(n_variables: int, degree: int) -> Iterator[Monomial]:
    for total_degree in range(degree + 1):
        yield from itertools.combinations_with_replacement(range(n_variables), total_degree)


class Quotient:
    """Polynomials up to a degree, modulo the multiples of the equations within that degree.

    Gaussian elimination in graded order rewrites each leading monomial in lower ones. If the
    equations are a Gröbner basis that is the quotient by their whole ideal.
    """

    def __init__(self, equations: list[Polynomial], n_variables: int, degree: int) -> None:
        if (count := math.comb(n_variables + degree, degree)) > MAX_MONOMIALS:
            raise ValueError(
                f"{n_variables} variables have {count:,} monomials up to degree {degree}, and the "
                f"limit is {MAX_MONOMIALS:,}. Use a lower level."
            )
        self._rules: dict[Monomial, Terms] = {}
        for equation in equations:
            for factor in generate_monomials(n_variables, degree - equation.degree):
                remainder = self.reduce(
                    {multiply_monomials(factor, m): c for m, c in equation.terms.items()}
                )
                if remainder:
                    leading = max(remainder, key=lambda monomial: (len(monomial), monomial))
                    scale = -remainder.pop(leading)
                    self._rules[leading] = {m: c / scale for m, c in remainder.items()}

    def is_standard(self, monomial: Monomial) -> bool:
        return monomial not in self._rules

    def reduce(self, terms: Terms) -> Terms:
        while not all(map(self.is_standard, terms)):
            terms = _collect_terms(
                (lower, c * coefficient)
                for m, c in terms.items()
                for lower, coefficient in self._rules.get(m, {m: 1.0}).items()
            )
        return terms


def _collect_terms(terms: Iterable[tuple[Monomial, float]]) -> Terms:
    parts = defaultdict(list)
    for monomial, coefficient in terms:
        if not math.isfinite(coefficient):
            raise ValueError("A polynomial's coefficients must be finite.")
        parts[monomial].append(coefficient)
    return {
        m: sum(c)
        for m, c in parts.items()
        if abs(sum(c)) > _CANCELLATION_TOLERANCE * max(map(abs, c))
    }

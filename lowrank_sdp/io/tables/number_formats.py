"""Patterns for numbers, missing values and formulas, valid in both Python's re and Arrow's RE2."""

import re
from collections.abc import Iterable
from unicodedata import normalize

#: In lower case. The last line has Excel's, in several languages.
MISSING_VALUES = (
    *("", "na", "n/a", "<na>", "nan", "-nan", "null", "none", "-", "--", "–", "?", ".", "..", ":"),
    *("#n/a", "#nv", "#n/b", "#n/d"),
)
_EXPONENT = r"([eE][-+]?[0-9]+)?"
#: By decimal mark. The other mark, a space or an apostrophe separates thousands.
NUMBER_PATTERNS = {
    mark: rf"^[-+]?((([0-9]+|[1-9][0-9]{{0,2}}([{other} '][0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+){_EXPONENT}|(?i:inf|infinity))$"
    for mark, other in (".,", ",.")
}
#: Applied before `NUMBER_PATTERNS`: minus signs, accounting negatives, Fortran's exponent.
SUBSTITUTIONS = (
    ("[−–‐]", "-"),
    ("’", "'"),
    (r"^\(([0-9.,' ]+)\)$", r"-\1"),
    (r"^([0-9.,' ]+)-$", r"-\1"),
    (r"^([-+]?[0-9]*\.[0-9]+)[dD]([-+][0-9]+)$", r"\1e\2"),
)
#: Text that a spreadsheet would evaluate. The writer prepends an apostrophe and the reader removes
#: one, so such text that already has apostrophes gets one more.
FORMULA = r"'*( *[-=+@＝＋－＠]|[\t\r\n])"
NEGATIVE_NUMBER = rf"^-[0-9]*\.?[0-9]+{_EXPONENT}$"

_MAX_NUMBER_LENGTH = 400
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|##+)")
_NUMBER_LIKE = re.compile(
    r"(?!\d+\.\d\d?\.)"  # 31.01.2024 is a date
    r"[-+−–(]?[$€£¥]?[-−]?([.,]?\d+([.,'’]\d+|\s\d{3}(?!\d))*\.?([eEdD][-+−]?\d+)?|inf|infinity)"
    r"([-+][\d.eE+-]+[ij]|j|\s?[%$€£]|\s[^\W\d]{1,3})?[-)]?",
    re.IGNORECASE,
)
_POINT_NUMBER, _COMMA_NUMBER = map(re.compile, NUMBER_PATTERNS.values())


def is_number_like(cell: str) -> bool:
    """Permissive, so that a column of "5%" or "3 kg" raises instead of becoming labels."""
    return len(cell) < _MAX_NUMBER_LENGTH and bool(_NUMBER_LIKE.fullmatch(normalize("NFKC", cell)))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_VALUES or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_text(cell: str) -> bool:
    return not (is_number_like(cell) or is_missing(cell))


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Whether at least half of the cells that are not missing look like numbers."""
    flags = [is_number_like(cell) for cell in cells if not is_missing(cell)]
    return 0 < len(flags) <= 2 * sum(flags)


def get_valid_marks(cell: str) -> str:
    """The decimal marks under which ``cell`` is a number: "," for 1,25 and ".," for 1,250."""
    return "." * bool(_POINT_NUMBER.match(cell)) + "," * bool(_COMMA_NUMBER.match(cell))

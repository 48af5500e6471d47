"""Random access to the lines and records of delimited text."""

import csv
import re
from typing import NamedTuple

import numpy as np

#: A separator that no text contains: each line is one field. A space stands for any run of blanks.
NO_SEPARATOR = "\x1f"
COMMENT = re.compile(r" *(?:(#+|%+|//)(?: |$)|```|#+\t)")
_MAX_LINE_BYTES = 2**23


class Record(NamedTuple):
    """``line`` counts from 1. A quoted field may continue the record until ``last_line``."""

    line: int
    last_line: int
    text: str
    fields: list[str]

    def __str__(self) -> str:
        return f"line {self.line} ({self.text[:40]!r})"

    @property
    def nonempty_fields(self) -> list[str]:
        return [field for field in self.fields if field]


class Lines:
    """UTF-8 text, indexed by line number. Trailing empty lines are dropped."""

    def __init__(self, text: bytes) -> None:
        if not text.endswith(b"\n") or text.endswith((b"\n\n", b"\x1a\n")):
            text = text.rstrip(b"\n\0\x1a") + b"\n"
        self.text, self.array = text, np.frombuffer(text, np.uint8)
        #: Line k is ``text[offsets[k - 1] : offsets[k]]``.
        self.offsets = np.append(0, np.flatnonzero(self.array == ord("\n")) + 1)
        self.count = len(self.offsets) - 1
        if (index := text.find(b"\0")) >= 0:
            raise ValueError(
                f"line {np.sum(self.offsets <= index)} has a NUL byte: it is not text."
            )

    def get_text(self, line: int) -> str:
        start, stop = self.offsets[line - 1 : line + 1].tolist()
        if stop - start > _MAX_LINE_BYTES:
            raise ValueError(f"line {line} is too long. Save the array as .npy.")
        return self.text[start : stop - 1].decode()

    def read_record(self, line: int, sep: str) -> Record:
        text = self.get_text(line)
        record = Record(line, line, text, split_fields(text, sep))
        if '"' not in text or COMMENT.match(text):
            return record
        following = (_collapse_blanks(self.get_text(k), sep) for k in range(line, self.count + 1))
        reader = csv.reader(following, delimiter=sep, skipinitialspace=True, strict=True)
        try:
            fields = list(map(str.strip, next(reader)))
        except csv.Error as error:
            if reader.line_num == 1 and "expected after" in str(error):
                return record  # text after a closing quote, which pandas also accepts
            raise ValueError(f"line {line}: a quote is not closed.") from None
        return Record(line, line + reader.line_num - 1, text, fields)


def split_fields(text: str, sep: str) -> list[str]:
    """The stripped fields of one line."""
    if '"' not in text:
        return re.findall(r"[^ \t]+", text) if sep == " " else list(map(str.strip, text.split(sep)))
    try:
        reader = csv.reader([_collapse_blanks(text, sep)], delimiter=sep, skipinitialspace=True)
        return list(map(str.strip, next(reader)))
    except csv.Error:  # a field exceeds csv's size limit, so sep is not the separator
        return [text]


def _collapse_blanks(text: str, sep: str) -> str:
    return (text.replace("\t", " ").strip(" ") if sep == " " else text) + "\n"

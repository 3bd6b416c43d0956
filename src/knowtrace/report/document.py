"""The blocks of a report. All text in them is unescaped: each output format escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    bold: bool = False


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # follows `text`, in parentheses
    bold: bool = False
    identifier: str = ""  # of a model or dataset; it replaces the display name in CSV

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True)
class Table:
    name: str  # the stem of its files
    header: Sequence[Cell | str]
    rows: Sequence[Sequence[Cell | str]]
    caption: str

    @property
    def cells(self) -> list[list[Cell]]:
        """The header and then the rows."""
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in (self.header, *self.rows)]


@dataclass(frozen=True)
class Picture:
    name: str  # the stem of its file
    png: bytes
    caption: str


Block = Heading | Paragraph | Table | Picture

"""Markdown that is readable both on GitHub and in a terminal."""

import re
from collections.abc import Iterable

from knowtrace.report.document import Block, Heading, Paragraph, Picture, Table


def escape_text(text: str, bold: bool = False) -> str:
    """`text` on one line, with every character that Markdown or HTML would interpret escaped."""
    escaped = re.sub(r"[\\`*\[\]<>|&~$#]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
    return f"**{escaped}**" if bold else escaped


def render_blocks(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_render_block, blocks)) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {escape_text(block.text)}"
        case Paragraph():
            return escape_text(block.text, block.bold)
        case Picture():
            return f"![{escape_text(block.caption)}](figures/{block.name}.png)\n\n{escape_text(block.caption)}"
        case Table():
            rows = [[escape_text(str(cell), cell.bold) for cell in row] for row in block.cells]
            widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
            rows.insert(1, ["-" * width for width in widths])
            lines = ("| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in rows)
            return "\n".join([*lines, "", escape_text(block.caption)])

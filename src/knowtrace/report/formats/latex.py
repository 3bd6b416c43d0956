"""LaTeX for pdflatex: one booktabs table per file, and an article that inputs them all."""

from collections.abc import Iterable

from knowtrace.report.document import Block, Cell, Heading, Paragraph, Picture, Table

PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[a4paper, margin=2cm]{geometry}
\usepackage{booktabs, graphicx, float}
\floatplacement{table}{H}
\floatplacement{figure}{H}
\setlength{\parindent}{0pt}\setlength{\parskip}{0.5em}
\title{Results}\author{}\date{}
\begin{document}
\maketitle"""
SHRINK_TO_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
REPLACEMENTS = (
    {symbol: f"\\{symbol}" for symbol in "#$%&_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*-"}  # or they extend a preceding \\, or form a dash
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "ˢ": r"\textsuperscript{s}", "√": r"$\surd$"}
    | {"η": r"$\eta$", "ξ": r"$\xi$", "ρ": r"$\rho$", "ε": r"$\varepsilon$", "β": r"$\beta$"}
)
# The characters that LaTeX typesets unescaped in the T1 encoding.
T1_CHARACTERS = {*map(chr, range(0x20, 0x7F)), *map(chr, range(0xA1, 0x17F)), *"–—‘’“”†‡"} - {*"ĦħĸĿŀŉŦŧ"}


def escape_text(text: str, bold: bool = False) -> str:
    """A character that pdflatex has no glyph for becomes its code point, so that the file always compiles."""
    escaped = "".join(
        REPLACEMENTS.get(character) or (character if character in T1_CHARACTERS else f"(U+{ord(character):04X})")
        for character in " ".join(text.split())
    )
    return rf"\textbf{{{escaped}}}" if bold else escaped


def render_cell(cell: Cell) -> str:
    """The detail has a line of its own, or a table of many datasets would be shrunk until it is illegible."""
    text = escape_text(cell.text, cell.bold)
    if not cell.detail:
        return text
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\\[-3pt]\scriptsize({escape_text(cell.detail)})\end{{tabular}}"


def render_table(table: Table, title: str) -> str:
    """A `table` environment that needs the packages booktabs and graphicx."""
    header, *rows = (
        " & ".join([escape_text(str(label), label.bold), *map(render_cell, values)]) + r" \\"
        for label, *values in table.cells
    )
    lines = [
        r"\begin{table}",
        rf"\centering\caption{{{escape_text(title)}}}\label{{tab:{table.name}}}\smallskip",
        SHRINK_TO_LINE + "{%",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape_text(table.caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def render_files(blocks: Iterable[Block]) -> dict[str, str]:
    """Each file's content, by its path relative to reports/. A table's title is the preceding heading."""
    files, parts, title = {}, [PREAMBLE], ""
    for block in blocks:
        match block:
            case Heading():
                title = block.text
                parts.append(rf"\{'sub' * (block.level - 2)}section*{{{escape_text(title)}}}")
            case Paragraph():
                parts.append(escape_text(block.text, block.bold))
            case Table():
                files[f"tables/{block.name}.tex"] = render_table(block, title)
                parts.append(rf"\input{{tables/{block.name}}}")
            case Picture():
                image = rf"{SHRINK_TO_LINE}{{\includegraphics[scale=0.7]{{figures/{block.name}.png}}}}"
                caption = rf"\caption{{{escape_text(block.caption)}}}"
                parts.append(rf"\begin{{figure}}\centering{image}{caption}\end{{figure}}")
    return files | {"results.tex": "\n\n".join([*parts, r"\end{document}"]) + "\n"}

"""Splitting of a cell into skills. A set of skills is stored as its sorted names, joined by semicolons."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.limits import require_within
from knowtrace.data.logs.values import find_distinct, map_distinct, normalize_id, to_text

ESCAPED_SEMICOLON = "\x1f"  # stands for a semicolon inside a name
NO_SKILL = "(no skill)"
MIN_QUESTION_AS_SKILL_ANSWERS = 20

# Separators that are not literal text.
NONE, LIST, NUMBERS = "none", "list", "numbers"
SEPARATORS = [";", "~~", LIST, NUMBERS, "|", ",", " ", "_", NONE]
NUMBER_LIST = re.compile(r"\d+([_, ]+\d+)+")
SEMICOLON = re.compile(r"&(?:[a-zA-Z]{2,8}|#\d+|#x[\da-fA-F]+);|(;)")  # group 1 is not part of an HTML entity
LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""")


def split_skills(text: str, separator: str) -> list[str]:
    if separator == ";":
        return SEMICOLON.sub(lambda match: "\0" if match[1] else match[0], text).split("\0")
    if separator == NUMBERS:
        return re.split(r"[_, ]+", text) if NUMBER_LIST.fullmatch(text) else [text]
    if separator == LIST and _is_list(text):
        items = text[1:-1].strip()
        if NUMBER_LIST.fullmatch(items):
            return re.split(r"[, ]+", items)
        return ["".join(groups) for groups in LIST_ITEM.findall(items)]
    return [text] if separator in (NONE, LIST) else text.split(separator)


def _is_list(text: str) -> bool:
    return text[0] + text[-1] in ("[]", "{}")


def join_skills(names: Iterable[object]) -> str | None:
    skills = {skill.replace(";", ESCAPED_SEMICOLON) for name in names if (skill := normalize_id(name))}
    require_within("skills in one answer", len(skills), "the log")
    return ";".join(sorted(skills)) or None


def unescape_skill(name: pl.Expr) -> pl.Expr:
    return name.str.replace_all(ESCAPED_SEMICOLON, ";", literal=True)


def parse_skill_sets(columns: Sequence[pl.Series], separator: str, origin: object) -> pl.Series:
    """The union of the skills in `columns`."""

    def parse_column(column: pl.Series) -> pl.Series:
        column_separator = ";" if isinstance(column.dtype, pl.List) else separator
        return map_distinct(
            column,
            origin,
            lambda cells: pl.Series(
                [x and join_skills(split_skills(x, column_separator)) for x in cells], dtype=pl.String
            ),
        )

    if len(columns) == 1:
        return parse_column(columns[0])
    return sort_skill_sets(
        pl.select(pl.concat_str(map(parse_column, columns), separator=";", ignore_nulls=True)).to_series()
    )


def sort_skill_sets(joined_names: pl.Series) -> pl.Series:
    """Restores the stored form after sets were concatenated."""
    return map_distinct(
        joined_names,
        "the log",
        lambda cells: pl.Series([x and join_skills(x.split(";")) for x in cells], dtype=pl.String),
    )


def list_distinct_cells(columns: Sequence[pl.Series], origin: object) -> list[str]:
    cells = [to_text(find_distinct(column), origin).drop_nulls() for column in columns if not column.dtype.is_nested()]
    return sorted({cell for distinct_cells in cells for cell in distinct_cells})


def match_separator(cells: Collection[str], training_separator: str, known_skills: Collection[str]) -> str:
    """For a log to predict: the separator that yields the model's skills in the most cells."""

    def count_known_cells(separator: str) -> int:
        skill_sets = (join_skills(split_skills(cell, separator)[:50]) for cell in cells)
        return sum(all(skill in known_skills for skill in skills.split(";")) for skills in skill_sets if skills)

    if count_known_cells(training_separator) == len(cells):
        return training_separator
    return max([training_separator, *SEPARATORS], key=count_known_cells)


def detect_separator(cells: Collection[str], origin: object) -> str:
    """Spaces, commas and underscores also occur inside names, so they separate only where the cells show it."""
    if any("~~" in cell for cell in cells):
        return "~~"
    if cells and all(map(_is_list, cells)):
        return LIST
    if any(len(split_skills(cell, ";")) > 1 for cell in cells):
        return ";"
    if number_lists := [cell for cell in cells if NUMBER_LIST.fullmatch(cell)]:
        # 3_1 may be lesson 1 of unit 3, unless some cell has another count of numbers.
        lengths = {len(split_skills(cell, NUMBERS)) for cell in cells}
        if "_" in number_lists[0] and len(lengths) == 1:
            raise _make_ambiguity_error(number_lists[0], "_", origin)
        return NUMBERS
    for separator in ("|", ",", " ", "_"):
        if _is_separator(cells, separator, origin):
            return separator
    return ";"


def _is_separator(cells: Collection[str], separator: str, origin: object) -> bool:
    parts_by_cell = {cell: [part.strip() for part in cell.split(separator)] for cell in cells}
    compounds = {cell: parts for cell, parts in parts_by_cell.items() if len(parts) > 1}
    if not compounds:
        return False
    # A bar, or a comma with no space after it, separates, unless it is mathematics: |x|, P(A|B) or 1,000.
    if separator == "|" or (separator == "," and not any(re.search(r",(\s|\d{3})", cell) for cell in compounds)):
        return all(part and part.count("(") == part.count(")") for parts in compounds.values() for part in parts)
    positions = defaultdict(set)
    for parts in compounds.values():
        for position, part in enumerate(parts):
            positions[part].add(position)

    def is_skill(part: str) -> bool:
        return part in parts_by_cell or (separator == "," and len(positions[part]) > 1)

    lists = [cell for cell, parts in compounds.items() if all(map(is_skill, parts))]
    if len(lists) >= 0.8 * len(compounds) and (separator == "," or len(lists) > 1):
        return True
    if len(lists) >= 0.3 * len(compounds):
        raise _make_ambiguity_error(lists[0], separator, origin)
    return False


def _make_ambiguity_error(cell: str, separator: str, origin: object) -> KnowtraceError:
    return KnowtraceError(
        f"{origin}: {cell!r} may be several skills or one.\n"
        f"If several, add --skill-separator {shlex.quote(separator)}\n"
        f"If one, add --skill-separator {NONE}"
    )


def fill_missing_skills(answers: pl.DataFrame) -> pl.DataFrame:
    """An answer with no skill takes its question's. Failing that, a frequent question is its own skill."""
    if not answers["skills"].has_nulls():
        return answers
    question = pl.col("question")
    question_skills = pl.when(question.is_not_null()).then(pl.col("skills").drop_nulls().first().over(question))
    question_as_skill = pl.when(pl.len().over(question) >= MIN_QUESTION_AS_SKILL_ANSWERS).then(
        question.str.replace_all(";", ",")
    )
    return answers.with_columns(pl.coalesce("skills", question_skills, question_as_skill, pl.lit(NO_SKILL)))

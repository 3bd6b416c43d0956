"""Parsing of ids and answers. Each function takes a column and returns one of equal length."""

import shlex
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.limits import require_within

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "NaT"]
SKIPPED = -1  # the answer of a row that --correct-values skips
ANSWER_CODES = {"correct": 1, "wrong": 0, "skip": SKIPPED}
# With TRUE and FALSE as spreadsheets in other languages save them.
WORDS = dict.fromkeys("true t correct right yes y wahr vrai verdadero".split(), 1) | dict.fromkeys(  # noqa: SIM905
    ["false", "f", "incorrect", "wrong", "no", "n", "falsch", "faux", "falso"],
    0,
)
ROUNDED_NUMBER = r"^\d([.,]\d+)?[Ee]\+\d+$"
MAX_LISTED_CODES = 4  # with more distinct numbers, a column holds scores


def raise_on_invalid_rows(
    column: pl.Series, is_invalid: pl.Series, origin: object, cause: str, rows: pl.Series | None = None
) -> None:
    """Quote the first value of `column` that `is_invalid`. `rows` has each value's row, if `column` is a selection."""
    if is_invalid.any():
        index = is_invalid.arg_true()[0]
        value, row = column.slice(index, 1).to_list()[0], index if rows is None else rows[index]
        raise KnowtraceError(f"{origin}, data row {row + 1}: {column.name} is {str(value)[:80]!r}, {cause}")


def is_scalar_or_list(dtype: pl.DataType) -> bool:
    dtype = dtype.inner if isinstance(dtype, pl.List) else dtype  # type: ignore[assignment]
    return not dtype.is_nested() and dtype not in (pl.Object, pl.Duration, pl.Binary)


def to_text(column: pl.Series, origin: object) -> pl.Series:
    """Stripped, and null where missing. A list is joined by semicolons."""
    if not is_scalar_or_list(column.dtype):
        raise KnowtraceError(f"{origin}: {column.name} holds {column.dtype}, not text or numbers")
    if isinstance(column.dtype, pl.List):
        column = column.cast(pl.List(pl.String)).list.join(";")
    return column.cast(pl.String).str.strip_chars().replace(MISSING, None)


def find_distinct(column: pl.Series) -> pl.Series:
    """By 64-bit hash, which is ten times as fast as comparing text."""
    return column.gather(column.hash().arg_unique())


def map_distinct(column: pl.Series, origin: object, convert_values: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """A log repeats its values, so each is converted once."""
    column = to_text(column, origin) if column.dtype != pl.String else column
    distinct_values = find_distinct(column)
    converted = convert_values(to_text(distinct_values, origin))
    if converted.dtype == pl.String and converted.equals(distinct_values):
        return column
    return column.replace_strict(distinct_values, converted, return_dtype=converted.dtype)


def normalize_id(value: object) -> str | None:
    """Text that looks the same is one id. So are 12 and 12.0, as a column of numbers with gaps is often saved."""
    text = unicodedata.normalize("NFC", str(value)).replace("\N{NO-BREAK SPACE}", " ").strip()
    require_within("characters in one id", len(text), "the log")
    return None if text in MISSING else text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def parse_ids(columns: Sequence[pl.Series], origin: object) -> pl.Series:
    """Several columns form a composite id."""
    parts = [_parse_id_column(column, origin, is_whole_id=len(columns) == 1) for column in columns]
    if len(parts) == 1:
        return parts[0]
    return pl.select(pl.concat_str(parts, separator=" / ", ignore_nulls=True).replace("", None)).to_series()


def _parse_id_column(column: pl.Series, origin: object, is_whole_id: bool) -> pl.Series:
    def convert_values(text: pl.Series) -> pl.Series:
        if is_whole_id and text.str.contains(ROUNDED_NUMBER).any():
            cause = "which a spreadsheet has rounded, so that ids may have merged. Export the column as text"
            raise_on_invalid_rows(column, to_text(column, origin).str.contains(ROUNDED_NUMBER), origin, cause)
        return pl.Series(map(normalize_id, text), dtype=pl.String)

    return map_distinct(column, origin, convert_values)


def _parse_numbers(text: pl.Series) -> pl.Series:
    numbers = text.str.strip_suffix("%").str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def normalize_characters(text: pl.Series) -> pl.Series:
    """Full-width digits and the Unicode minus sign become ASCII."""
    return text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)


def _normalize_codes(text: pl.Series) -> pl.Series:
    """Makes `1`, `1.0` and `1,00` one code, and `Hint` and `HINT` another."""
    return normalize_characters(text).str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$", "$1")


def try_parse_scores(column: pl.Series, origin: object) -> pl.Series | None:
    """The column's distinct values as numbers, or None if one is neither a number nor an answer."""
    if not is_scalar_or_list(column.dtype) or column.dtype.is_temporal():
        return None
    codes = _normalize_codes(to_text(column, origin).replace(["-", "."], None).drop_nulls().unique())
    scores = _parse_numbers(codes).fill_null(codes.replace_strict(WORDS, default=None, return_dtype=pl.Float64))
    return None if scores.has_nulls() else scores


def parse_answers(
    column: pl.Series, origin: object, pass_mark: float | None, correct_values: Mapping[str, str]
) -> pl.Series:
    """1, 0, SKIPPED, or null for a query. A word keeps its meaning under any `pass_mark`."""
    given_codes = _normalize_codes(pl.Series(list(correct_values), dtype=pl.String))
    meanings = WORDS | {code: ANSWER_CODES[x] for code, x in zip(given_codes, correct_values.values(), strict=True)}

    def convert_values(text: pl.Series) -> pl.Series:
        codes = _normalize_codes(text)
        answers = codes.replace_strict(meanings, default=None, return_dtype=pl.Int8)
        scores = _parse_numbers(codes).set(answers.is_not_null(), None)
        if pass_mark is None or pass_mark <= 1:  # a pass mark above 1 is itself a percentage
            scores = (scores / 100).zip_with(codes.str.ends_with("%").fill_null(False), scores)
        if pass_mark is not None:
            passed = scores >= pass_mark
        else:
            passed = scores.replace_strict([0.0, 1.0], [False, True], default=None, return_dtype=pl.Boolean)
        answers = answers.fill_null(passed.cast(pl.Int8))
        if (is_unread := answers.is_null() & text.is_not_null()).any():
            words = sorted(set(codes.filter(is_unread & scores.is_null())))
            advice = _advise_on_words(words, correct_values) if words else _advise_on_scores(scores, correct_values)
            is_invalid = is_unread & scores.is_null() if words else is_unread
            raise_on_invalid_rows(column, to_text(column, origin).is_in(list(text.filter(is_invalid))), origin, advice)
        if pass_mark is not None and pass_mark > 1 and set(scores.drop_nulls()) in ({1.0}, {0.0, 1.0}):
            raise KnowtraceError(
                f"{origin}: {column.name} holds only 0 and 1, so the pass mark {pass_mark:g} would make every answer "
                "wrong. Add --pass-mark 1"
            )
        return answers

    return map_distinct(column, origin, convert_values).cast(pl.Int8)


def _format_correct_values(correct_values: Mapping[str, str]) -> str:
    return "--correct-values " + shlex.quote(",".join(f"{code}={meaning}" for code, meaning in correct_values.items()))


def _advise_on_words(words: list[str], correct_values: Mapping[str, str]) -> str:
    if len(words) > 5 * MAX_LISTED_CODES:
        return "which is not an answer. Name the column that holds 1 or 0: --columns correct=NAME"
    option = _format_correct_values({**correct_values, **dict.fromkeys(words, "MEANING")})
    return f"which is not an answer. Replace each MEANING by correct, wrong or skip in: {option}"


def _advise_on_scores(scores: pl.Series, correct_values: Mapping[str, str]) -> str:
    """A pass mark suits scores, but would corrupt codes such as -1 for a lecture or 2 for a wrong answer."""
    values = sorted(set(scores.drop_nulls()))
    others = [f"{value:g}" for value in values if value not in (0, 1)]

    def format_codes(codes: Mapping[str, str]) -> str:
        return _format_correct_values({**correct_values, **codes})

    pass_mark = f"give the lowest score that counts as correct, such as full marks: --pass-mark {max(values[-1], 1):g}"
    is_scale = len(values) > MAX_LISTED_CODES or not all(value.is_integer() for value in values)
    if values[0] < 0 <= values[1 % len(values)] and (is_scale or 1 not in values):
        return (
            f"neither 0 nor 1.\nIf {others[0]} marks rows that are not answers, add {format_codes({others[0]: 'skip'})}"
            f"\nIf it is a score, {pass_mark}"
        )
    if is_scale:
        return f"neither 0 nor 1. For partial credit, {pass_mark}"
    if 1 not in values:
        return f"neither 0 nor 1. If these are scores, {pass_mark}"
    if len(values) == 2:
        return (
            f"neither 0 nor 1.\nIf 1 means correct, add {format_codes({'1': 'correct', others[0]: 'wrong'})}\n"
            f"If it means wrong, add {format_codes({'1': 'wrong', others[0]: 'correct'})}"
        )
    wrong_code = "0" if 0 in values else others.pop(1 if values[0] < 0 and len(others) > 1 else 0)
    skip = format_codes({"1": "correct", wrong_code: "wrong"} | dict.fromkeys(others, "skip"))
    advice = f"neither 0 nor 1.\nIf {' and '.join(others)} marks rows that are not answers, add {skip}"
    return advice if values[0] < 0 else f"{advice}\nIf these are scores, {pass_mark}"

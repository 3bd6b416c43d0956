"""Groups of rows that are one answer, as the rules build them up."""

import numpy as np
import polars as pl

from knowtrace.data.logs.skills import sort_skill_sets

ANSWER_COLUMNS = ["row", "student", "question", "skills", "correct", "time"]


def find_roots(sources: np.ndarray) -> np.ndarray:
    while not np.array_equal(next_sources := sources[sources], sources):
        sources = next_sources
    return sources


class RowGroups:
    """`leaders` holds each group's first row, with the skills of all its rows. Later rules see only these."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows
        self.leaders = rows.with_row_index("position")
        self._group_of_row = np.arange(rows.height)
        self._reason_of_row = np.zeros(rows.height, np.int8)
        self._reasons = [""]
        self._retained_rows = np.zeros(0, np.int64)

    def merge(self, sources: np.ndarray, reason: str, keep_disagreeing: bool = False) -> None:
        """With `keep_disagreeing`, a row with another answer stays in the history, with its leader's prediction."""
        is_copy = sources != np.arange(len(sources))
        if not is_copy.any():
            return
        roots = find_roots(sources)
        self._reasons.append(reason)
        self._reason_of_row[self.leaders["position"].to_numpy()[is_copy]] = len(self._reasons) - 1
        is_member = is_copy.copy()
        is_member[roots[is_copy]] = True
        members = self.leaders.select("position", "skills", "correct", root=roots).filter(is_member)
        if keep_disagreeing:
            self._retained_rows = members.unique(["root", "correct"], keep="first")["position"].to_numpy()
        unions = (
            members.drop_nulls("skills").unique(["root", "skills"]).group_by("root").agg(pl.col("skills").str.join(";"))
        )
        skills = self.leaders["skills"].clone().scatter(unions["root"], sort_skill_sets(unions["skills"]))
        self.leaders = self.leaders.with_columns(skills).filter(~is_copy)
        self._group_of_row = (np.cumsum(~is_copy) - 1)[roots][self._group_of_row]

    def collect_answers(
        self, simultaneous_sources: np.ndarray | None
    ) -> tuple[pl.DataFrame, np.ndarray, dict[str, int]]:
        """The answers, the index of the one that predicts each row, and the merged rows' counts by reason.

        Leaders that `simultaneous_sources` links are separate answers, but none is predicted from the others.
        """
        positions = self.leaders["position"].to_numpy()
        answers, answer_of_group, counts = self.leaders, np.arange(len(positions)), dict[str, int]()
        if len(positions) < self._rows.height:
            is_kept = self._mark_kept_rows(positions)
            skills = self.leaders["skills"].gather(self._group_of_row[is_kept])
            answers, answer_of_group = (
                self._rows.filter(is_kept).with_columns(skills),
                (np.cumsum(is_kept) - 1)[positions],
            )
            for code, count in enumerate(np.bincount(self._reason_of_row[~is_kept])):
                if count:
                    counts[self._reasons[code]] = counts.get(self._reasons[code], 0) + int(count)
        answers = answers.select(ANSWER_COLUMNS)
        if simultaneous_sources is not None:
            answers, answer_of_group = _insert_queries(answers, answer_of_group, find_roots(simultaneous_sources))
        return answers, answer_of_group[self._group_of_row], counts

    def _mark_kept_rows(self, leader_positions: np.ndarray) -> np.ndarray:
        """A group whose leader is a query also keeps its first answer, where that came."""
        is_kept = np.zeros(self._rows.height, bool)
        answered = np.flatnonzero(self._rows["correct"].is_not_null().to_numpy())
        is_kept[leader_positions] = True
        is_kept[answered[np.unique(self._group_of_row[answered], return_index=True)[1]]] = True
        retained = self._rows.select("correct", group=self._group_of_row).with_row_index()[np.sort(self._retained_rows)]
        is_kept[retained.drop_nulls().unique(["group", "correct"], keep="first")["index"].to_numpy()] = True
        return is_kept


def _insert_queries(
    answers: pl.DataFrame, answer_of_group: np.ndarray, roots: np.ndarray
) -> tuple[pl.DataFrame, np.ndarray]:
    """Each linked group is predicted by a query that comes just before its root's answer."""
    linked = np.flatnonzero(roots != np.arange(len(roots)))
    queries = answers[answer_of_group[linked]].with_columns(correct=pl.lit(None, pl.Int8))
    order = np.argsort(np.append(2 * np.arange(answers.height), 2 * answer_of_group[roots[linked]] - 1), kind="stable")
    answer_of_group = answer_of_group.copy()
    answer_of_group[linked] = answers.height + np.arange(len(linked))
    return pl.concat([answers, queries])[order], np.argsort(order)[answer_of_group]

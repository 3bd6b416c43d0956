"""Applies the rules in turn. `fit` judges each rule from the answers; `predict` follows what `fit` decided."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.copies import rules
from knowtrace.data.logs.copies.agreement import CERTAIN_EVIDENCE, Agreement, Verdict
from knowtrace.data.logs.copies.groups import RowGroups
from knowtrace.data.logs.copies.skill_pairs import find_skill_pairs, link_skill_pairs
from knowtrace.data.logs.times import get_ticks_per_second

EXACT, SKILL_ROWS, DISTANT_SKILL_ROWS, MULTIPLIED = "exact", "skill_rows", "distant_skill_rows", "multiplied"
ACROSS_SKILLS = "across_skills"  # whether the rules for repeats may link rows whose skills differ
COPY_REASON, SKILL_ROW_REASON = "copy_of_an_answer", "merged_into_an_answer_with_several_skills"
INSTANT_SECONDS = 0.5  # nobody answers a question twice within this time
NEAR_SECONDS = (0, INSTANT_SECONDS, 2, 10, 60)
MIN_SEPARATE_SHARE = 0.1  # of disagreements, from which rows of one moment are separate answers
MIN_CONCLUSIVE_PAIRS = 20
MIN_SYSTEMATIC_SHARE = 0.1
# Real logs have small groups of retries that nearly always agree, such as double clicks, and in EdNet 2% of the rows
# replay a memorized block. Ambiguous rows stop the command only from this share on.
MIN_AMBIGUOUS_SHARE, MIN_AMBIGUOUS_BLOCK_SHARE = 0.02, 0.05
LONG_RUN_LENGTH, MAX_LONG_RUN_SHARE = 20, 0.05  # in the public datasets, such runs hold at most 1.5% of the rows


@dataclass(frozen=True)
class Rule:
    name: str  # the key of its decision, and the value of --copies that forces it
    link: Callable[[pl.DataFrame], np.ndarray]
    description: str = ""
    certain_evidence: float = CERTAIN_EVIDENCE
    is_default: bool = False  # for a log to predict, where the training log had no such rows
    is_local: bool = False  # it links close rows, so the distant repeats are a baseline for it
    min_ambiguous_share: float = MIN_AMBIGUOUS_SHARE


@dataclass(frozen=True)
class MergedRows:
    answers: pl.DataFrame
    answer_of_row: np.ndarray
    merged_counts: dict[str, int]
    decisions: dict[str, bool]
    skill_pairs: list[list[str]]


def merge_copies(
    rows: pl.DataFrame, options: LogParseOptions, training: Conventions | None, origin: object
) -> MergedRows:
    """`rows` are in order. `training` is None for a training log, which has no queries."""
    return _Merger(rows, options, training, origin).run()


def _is_seconds(rule_name: str) -> bool:
    return rule_name[0].isdigit() and rule_name.endswith("s")


class _Merger:
    def __init__(
        self,
        rows: pl.DataFrame,
        options: LogParseOptions,
        training: Conventions | None,
        origin: object,
    ) -> None:
        self.options, self.origin, self.is_training = options, origin, training is None
        self.given_rules = [
            f"{float(name[:-1]):g}s" if _is_seconds(name) else name
            for name in (options.copies or "").split(",")
            if name
        ]
        self.decisions = dict(training.copy_rules) if training else {}
        self.skill_pairs = training.skill_pairs if training else []
        if options.copies:  # it replaces what the training log showed, but not about skill rows
            kept_names = (EXACT, SKILL_ROWS, DISTANT_SKILL_ROWS, ACROSS_SKILLS)
            self.decisions = {name: value for name, value in self.decisions.items() if name in kept_names}
        self.ticks_per_second = get_ticks_per_second(rows["time"])
        self.is_timed, self.has_questions = rows["time"].count() > 0, rows["question"].count() > 0
        tick = pl.col("time").to_physical()
        rows = rows.with_columns(
            item=pl.coalesce("question", "skills").hash(),
            tick=tick if rows["time"].dtype.is_float() else tick.cast(pl.Int64),
        )
        self.has_fine_times = self.is_timed and self._are_times_fine(rows)
        self.instant_ticks = INSTANT_SECONDS * (self.ticks_per_second or 0)
        self.groups = RowGroups(rows)

    def _are_times_fine(self, rows: pl.DataFrame) -> bool:
        """Times tell attempts apart if they have seconds, or are more than dates and seldom tie across items."""
        if self._has_resolution_below(rows, 60):
            return True
        if self.ticks_per_second and not self._has_resolution_below(rows, 24 * 3600):
            return False
        is_next_item = (pl.col("student_code").diff() == 0) & (pl.col("item") != pl.col("item").shift())
        tied_share = rows.select((pl.col("tick").diff() == 0).filter(is_next_item).mean()).item()
        return tied_share is not None and tied_share < MIN_SEPARATE_SHARE

    def _has_resolution_below(self, rows: pl.DataFrame, seconds: int) -> bool:
        return bool(self.ticks_per_second and (rows["tick"] % (seconds * self.ticks_per_second) != 0).any())

    def run(self) -> MergedRows:
        if self.has_fine_times and "none" not in self.given_rules:
            self._merge_exact_copies()
        self._merge_skill_rows()
        if "none" not in self.given_rules:
            repeat_rules = list(self._list_repeat_rules())
            for index, rule in enumerate(repeat_rules):
                # A later rule that the user chose covers this one's rows too.
                is_settled = any(x in self.given_rules for x in ("certain", *(r.name for r in repeat_rules[index:])))
                self._merge_repeats(rule, can_stop=not is_settled)
        # Skills that share an instant may be one answer. Where fit saw none, each is predicted without the others.
        is_undecided = not self.is_training and not self.has_questions and SKILL_ROWS not in self.decisions
        simultaneous = None
        if is_undecided and self.has_fine_times:
            simultaneous = rules.link_skill_rows(self.groups.leaders, self.instant_ticks)
        return MergedRows(*self.groups.collect_answers(simultaneous), self.decisions, self.skill_pairs)

    def _measure_agreement(self, sources: np.ndarray) -> Agreement:
        return Agreement.measure(self.groups.leaders["correct"].to_numpy(), sources)

    def _merge_exact_copies(self) -> None:
        if not self.decisions.get(EXACT, True):
            return
        leaders = self.groups.leaders
        sources = rules.link_near_repeats(leaders, 0, "skills")
        if self.is_training:
            agreement = self._measure_agreement(sources)
            # Many ties that disagree show that the times do not tell attempts apart after all.
            has_seconds = self._has_resolution_below(leaders, 60)
            is_frequent = agreement.pair_count >= max(MIN_CONCLUSIVE_PAIRS, 0.01 * leaders.height) or not has_seconds
            if is_frequent and agreement.disagreement_count >= max(1, MIN_SEPARATE_SHARE * agreement.pair_count):
                self.decisions[EXACT] = False
                return
        self.groups.merge(sources, COPY_REASON, keep_disagreeing=True)

    def _merge_skill_rows(self) -> None:
        if self.options.skill_rows:
            self.decisions |= dict.fromkeys((SKILL_ROWS, ACROSS_SKILLS), self.options.skill_rows == "merge")
        if self.options.skill_rows != "separate":
            self._apply_skill_rule(SKILL_ROWS, partial(rules.link_skill_rows, max_ticks=self.instant_ticks))
            if self.has_questions:
                self._apply_skill_rule(DISTANT_SKILL_ROWS, rules.link_distant_skill_rows)
            else:
                self._merge_skill_pairs()
        else:
            self.decisions[DISTANT_SKILL_ROWS] = False
        if not self.decisions.get(ACROSS_SKILLS, True):
            self.groups.leaders = self.groups.leaders.with_columns(item=pl.struct("item", "skills").hash())

    def _apply_skill_rule(self, name: str, link: Callable[[pl.DataFrame], np.ndarray]) -> None:
        leaders, is_distant, decision = self.groups.leaders, name == DISTANT_SKILL_ROWS, self.decisions.get(name)
        is_given = self.options.skill_rows == "merge"
        if self.is_training:
            sources = link(leaders)
            is_copy = decision or self._judge_skill_rows(name, sources)
        elif decision is None and is_distant:
            if self.ticks_per_second and not is_given:
                return
            # In an export with a row per skill, many rows are linked. A few are questions that were relabelled.
            sources = link(leaders)
            is_copy = bool((sources != np.arange(len(sources))).mean() >= MIN_SYSTEMATIC_SHARE)
        elif is_copy := self.has_questions if decision is None else decision:
            sources = link(leaders)
        if not is_copy:
            return
        if not self.has_fine_times or is_distant:  # a query with no skills asks about the next attempt
            sources = self._unlink_queries(sources, leaders["skills"].is_null().to_numpy())
        self.groups.merge(sources, SKILL_ROW_REASON)

    def _judge_skill_rows(self, name: str, sources: np.ndarray) -> bool:
        agreement = self._measure_agreement(sources)
        if not agreement.pair_count:
            return False
        is_same_instant = name == SKILL_ROWS and self.has_fine_times
        if self.has_questions and not is_same_instant and not self._are_skill_rows_systematic(sources):
            verdict = self._downgrade_if_far_apart(agreement.judge(), sources)
            if verdict == "ambiguous" and agreement.pair_count < MIN_AMBIGUOUS_SHARE * len(sources):
                verdict = "retries"
        elif name == DISTANT_SKILL_ROWS:
            verdict = self._downgrade_if_far_apart(agreement.judge(certain_evidence=3), sources)
        elif not self.has_questions and not self.has_fine_times:
            verdict = agreement.judge(certain_evidence=3)
        elif agreement.disagreement_count >= MIN_SEPARATE_SHARE * agreement.pair_count:
            verdict = agreement.judge()
        else:
            is_negligible = is_same_instant and agreement.pair_count < MIN_AMBIGUOUS_SHARE * len(sources)
            verdict = "ambiguous" if agreement.disagreement_count and not is_negligible else "copies"
        if verdict == "ambiguous" and not self.options.skill_rows:
            raise self._make_skill_rows_error(sources, agreement, "repeat a question or a time under another skill")
        self.decisions[name] = verdict != "retries"
        return self.decisions[name]

    def _merge_skill_pairs(self) -> None:
        if self.is_training:
            self.skill_pairs = find_skill_pairs(self.groups.leaders)
        if not self.skill_pairs:
            return
        sources = link_skill_pairs(self.groups.leaders, self.skill_pairs)
        if self.is_training and not self.options.skill_rows:
            agreement = self._measure_agreement(sources)
            if self._downgrade_if_far_apart(agreement.judge(), sources) != "copies":
                if agreement.pair_count >= MIN_AMBIGUOUS_SHARE * len(sources):
                    raise self._make_skill_rows_error(sources, agreement, "follow a row of a closely related skill")
                self.skill_pairs = []
                return
        self.groups.merge(self._unlink_queries(sources, np.ones(len(sources), bool)), SKILL_ROW_REASON)

    def _make_skill_rows_error(self, sources: np.ndarray, agreement: Agreement, description: str) -> KnowtraceError:
        return KnowtraceError(
            f"{self._describe_repeats(sources, agreement, description)}.\n"
            "If each is one answer with the earlier row, keep that row's answer with --skill-rows merge\n"
            "If not, add --skill-rows separate"
        )

    def _are_skill_rows_systematic(self, sources: np.ndarray) -> bool:
        """An export with a row per skill repeats such a question every time. A relabelled question seldom repeats."""
        questions = self.groups.leaders["question"]
        linked_questions = questions.filter(sources != np.arange(len(sources)))
        return len(linked_questions) >= MIN_SYSTEMATIC_SHARE * int(
            questions.is_in(linked_questions.unique().implode()).sum()
        )

    def _list_repeat_rules(self) -> Iterator[Rule]:
        """From the narrowest to the widest."""
        names = [*self.given_rules, *(name for name, is_copy in self.decisions.items() if is_copy)]
        is_default = not (self.has_fine_times and self.ticks_per_second)
        yield Rule(
            MULTIPLIED,
            self._link_multiplied_rows,
            "repeat the previous row",
            is_default=is_default,
            min_ambiguous_share=1,
        )
        for name in (name for name in dict.fromkeys(names) if name.endswith("x")):
            link = rules.link_identical_runs if self.is_training else rules.link_multiplied_rows
            yield Rule(name, partial(link, copy_count=int(name[:-1])))
        yield Rule(
            "blocks",
            rules.link_repeated_blocks,
            "repeat an earlier stretch of the student's questions",
            min_ambiguous_share=MIN_AMBIGUOUS_BLOCK_SHARE,
        )
        given_seconds = [float(name[:-1]) for name in names if _is_seconds(name)]
        default_seconds = NEAR_SECONDS if self.ticks_per_second else (0, 1)
        for seconds in sorted({*default_seconds, *given_seconds}) if self.is_timed else ():
            is_instant = seconds == INSTANT_SECONDS and self.has_fine_times and self.decisions.get(EXACT, True)
            if seconds or seconds in given_seconds or not self.has_fine_times or not self.decisions.get(EXACT, True):
                yield Rule(
                    f"{seconds:g}s",
                    partial(self._link_near_repeats, seconds=seconds),
                    f"repeat a question within {seconds:g} seconds"
                    if seconds
                    else "repeat a question at the same time",
                    certain_evidence=0 if is_instant else CERTAIN_EVIDENCE,
                    is_default=is_instant,
                    is_local=True,
                    # In an unknown unit, these rows are left for the next rule to report.
                    min_ambiguous_share=MIN_AMBIGUOUS_SHARE if self.ticks_per_second or not seconds else 1,
                )
        yield Rule("adjacent", rules.link_adjacent_repeats, "repeat the previous row's question", is_local=True)
        yield Rule("all", rules.link_all_repeats, "repeat an earlier question of the student")

    def _link_multiplied_rows(self, rows: pl.DataFrame) -> np.ndarray:
        copy_count = rules.find_common_run_length(rows)
        is_conclusive = self.is_training or MULTIPLIED in self.decisions or rows.height >= MIN_CONCLUSIVE_PAIRS
        return (
            rules.link_multiplied_rows(rows, copy_count) if copy_count > 1 and is_conclusive else np.arange(rows.height)
        )

    def _link_near_repeats(self, rows: pl.DataFrame, seconds: float) -> np.ndarray:
        return rules.link_near_repeats(rows, seconds * (self.ticks_per_second or 1))

    def _merge_repeats(self, rule: Rule, can_stop: bool) -> None:
        if rule.name in self.given_rules:
            self.decisions[rule.name] = True
        if not self.decisions.get(rule.name, self.is_training or rule.is_default):
            return
        sources = rule.link(self.groups.leaders)
        if self.is_training and rule.name not in self.given_rules:
            agreement = self._measure_agreement(sources)
            if not agreement.pair_count:
                return
            verdict = self._judge_repeats(rule, sources, agreement)
            if verdict == "ambiguous" and can_stop and agreement.pair_count >= rule.min_ambiguous_share * len(sources):
                raise self._make_ambiguity_error(rule, sources, agreement)
            if verdict != "retries" or agreement.disagreement_count:  # a few agreeing pairs prove nothing
                self.decisions[rule.name] = verdict == "copies"
            if verdict != "copies":
                return
        if not (rule.is_default and self.has_fine_times):  # a query asks about the next attempt
            sources = self._unlink_queries(sources, np.ones(len(sources), bool))
        self.groups.merge(sources, COPY_REASON)

    def _judge_repeats(self, rule: Rule, sources: np.ndarray, agreement: Agreement) -> Verdict:
        verdict = self._downgrade_if_far_apart(agreement.judge(rule.certain_evidence), sources)
        if verdict != "retries" or not rule.is_local:
            return verdict
        leaders, indices = self.groups.leaders, np.arange(len(sources))
        if agreement.exceeds(Agreement(np.full((2, 2), 10**9), 0.5)):  # which no baseline is below; it saves a sort
            distant_sources = np.where(sources == indices, rules.link_all_repeats(leaders), indices)
            if agreement.exceeds(self._measure_agreement(distant_sources)):
                return "ambiguous"
        is_long = (rules.measure_runs(leaders, "correct")[1] >= LONG_RUN_LENGTH) & (sources != indices)
        correct = leaders["correct"].to_numpy()
        shares = np.bincount(correct[is_long], minlength=2) / np.maximum(np.bincount(correct, minlength=2), 1)
        return "ambiguous" if shares.min() > MAX_LONG_RUN_SHARE else "retries"

    def _downgrade_if_far_apart(self, verdict: Verdict, sources: np.ndarray) -> Verdict:
        """Rows that are minutes apart may be real, however well they agree."""
        if verdict != "copies" or not self.ticks_per_second:
            return verdict
        ticks = self.groups.leaders["tick"].to_numpy()
        gaps = (ticks - ticks[sources])[sources != np.arange(len(sources))]
        return "ambiguous" if np.median(gaps) > NEAR_SECONDS[-1] * self.ticks_per_second else verdict

    def _unlink_queries(self, sources: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
        is_query = self.groups.leaders["correct"].is_null().to_numpy()
        is_cut = (is_query != is_query[sources]) & np.where(is_query, is_eligible, is_eligible[sources])
        return np.where(is_cut, np.arange(len(sources)), sources)

    def _describe_repeats(self, sources: np.ndarray, agreement: Agreement, description: str) -> str:
        correct, is_linked = self.groups.leaders["correct"].to_numpy(), sources != np.arange(len(sources))
        differs = correct != correct[sources]
        example = self.groups.leaders["row"][int(np.argmax(differs if differs.any() else is_linked))] + 1
        summary = f"{self.origin}: {agreement.pair_count:,} rows {description}, and"
        if not differs.any():
            return f"{summary} all of them, such as data row {example}, give the earlier answer"
        return (
            f"{summary} only {agreement.disagreement_count:,} of them, such as data row {example}, give another answer"
        )

    def _make_ambiguity_error(self, rule: Rule, sources: np.ndarray, agreement: Agreement) -> KnowtraceError:
        def format_option(name: str) -> str:
            return f"--copies {','.join([*self.given_rules, name])}"

        advice = f"If they are copies, keep only the first of each with {format_option(rule.name)}"
        if copy_count := self._find_copy_count():
            advice = f"If some answers were written {copy_count} times, add {format_option(f'{copy_count}x')}"
        return KnowtraceError(
            f"{self._describe_repeats(sources, agreement, rule.description)}. Real retries agree less often, "
            f"and a copy would leak its answer.\n{advice}\nIf they are retries, add {format_option('certain')}"
        )

    def _find_copy_count(self) -> int | None:
        """N, if many runs of identical rows have length N and the rows that remain look like retries."""
        leaders = self.groups.leaders
        offsets, lengths = rules.measure_runs(leaders, "correct")
        run_counts = np.bincount(lengths[offsets == 0], minlength=3)
        copy_count = 2 + int((run_counts * np.arange(len(run_counts)))[2:].argmax())
        if copy_count < 3 or run_counts[copy_count] <= 2 * run_counts[copy_count - 1]:
            return None
        remaining = leaders.filter(rules.link_identical_runs(leaders, copy_count) == np.arange(leaders.height))
        agreement = Agreement.measure(remaining["correct"].to_numpy(), rules.link_adjacent_repeats(remaining))
        return copy_count if agreement.judge() == "retries" else None

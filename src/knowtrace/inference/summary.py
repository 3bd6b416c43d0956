"""The printable results of `fit` and `evaluate`."""

from knowtrace.config.validation import StrictModel

RARE_ANSWER_COUNT = 5


def format_row_counts(counts_by_reason: dict[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason.replace('_', ' ')})" for reason, count in counts_by_reason.items())


class Scores(StrictModel):
    auc: float
    auc_low: float  # the 95% interval, over resampled students
    auc_high: float
    log_loss: float
    accuracy: float
    ece: float  # the expected calibration error


def _format_score_table(scores_by_name: dict[str, Scores]) -> str:
    width = max(18, *(len(name) + 2 for name in scores_by_name))
    lines = [f"{'':<{width}}AUC     95% interval      log loss  accuracy  calibration error"]
    for name, scores in scores_by_name.items():
        auc = f"{scores.auc:.4f}  {scores.auc_low:.4f} to {scores.auc_high:.4f}"
        lines.append(f"{name:<{width}}{auc}  {scores.log_loss:.4f}    {scores.accuracy:.4f}    {scores.ece:.4f}")
    return "\n".join(lines)


class LogStatistics(StrictModel):
    columns: dict[str, str]
    students: int
    answers: int
    share_correct: float
    questions: int
    rare_questions: int  # with fewer than RARE_ANSWER_COUNT answers
    skills: int
    rows_dropped: dict[str, int]


class Summary(LogStatistics):
    """The statistics of a training log, and the metrics on its held-out students."""

    held_out_students: int
    held_out_answers: int
    held_out: dict[str, Scores]  # of the model, and of a baseline
    training_students: int | None = None  # whose answers trained the saved weights; None in format 1
    is_refitted: bool = False  # the saved weights were trained on all students, after `held_out` was measured

    def __str__(self) -> str:
        rare = f", of which {self.rare_questions:,} have under {RARE_ANSWER_COUNT} answers"
        lines = [
            f"columns       {', '.join(f'{role}={name}' for role, name in self.columns.items())}",
            f"order         {'by time' if 'time' in self.columns else 'as the rows come: there is no time column'}",
            f"students      {self.students:,}",
            f"answers       {self.answers:,}, {self.share_correct:.0%} correct",
            f"questions     {f'{self.questions:,}{rare}' if self.questions else 'none'}",
            f"skills        {self.skills:,}",
            f"rows dropped  {format_row_counts(self.rows_dropped) or 'none'}",
            "",
            f"Held out: {self.held_out_students:,} students, {self.held_out_answers:,} answers",
            _format_score_table(self.held_out),
        ]
        if self.is_refitted:
            lines.append(f"\nAfter this measurement, the model was trained again on all {self.students:,} students.")
        elif self.training_students:
            lines.append(f"\nThe model was trained on {self.training_students:,} of the {self.students:,} students.")
        return "\n".join(lines)


class Evaluation(StrictModel):
    """The metrics of a fitted model on another log."""

    students: int
    returning_students: int  # with an answer in the history
    scored_answers: int  # every answer of the log, except one that is its student's first
    share_correct: float
    unseen_question_answers: int
    unseen_skills_answers: int
    scores: dict[str, Scores]  # of the model, and of `fit`'s baseline unless the saved model has format 1

    def __str__(self) -> str:
        lines = [
            f"students      {self.students:,}, of whom {self.returning_students:,} have answers in the history",
            f"scored        {self.scored_answers:,} answers, {self.share_correct:.0%} correct",
            f"unseen        {self.unseen_question_answers:,} have an unseen question, "
            f"and {self.unseen_skills_answers:,} unseen skills",
            "",
            _format_score_table(self.scores),
        ]
        return "\n".join(lines)

"""The order of the report's sections. A section yields no blocks if the study has no results for it."""

from knowtrace.report.document import Block
from knowtrace.report.reading import Results
from knowtrace.report.sections import (
    ablations,
    audit,
    claims,
    datasets,
    kqn,
    leaderboard,
    learning_curves,
    other_aucs,
    papers,
    seeds,
)

SECTIONS = leaderboard, other_aucs, papers, claims, seeds, audit, ablations, learning_curves, kqn, datasets


def make_page(results: Results) -> list[Block]:
    return [block for section in SECTIONS for block in section.make_blocks(results)]

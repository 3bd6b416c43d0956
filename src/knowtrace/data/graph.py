"""The catalogue: which skills each question has, and which sets of skills occur. It holds no answers."""

from pathlib import Path

import polars as pl

from knowtrace.data import schema


def write_graph(answers: pl.LazyFrame, directory: Path) -> None:
    """Write edges.parquet and joint_skills.parquet to `directory`."""
    catalogue = answers.select("question", "skills").unique().collect(engine="streaming")
    edges = catalogue.drop_nulls("question").explode("skills").rename({"skills": "skill"})
    schema.write_table(directory / "edges.parquet", edges.unique().sort(pl.all()), schema.EDGES)
    joint_skills = catalogue.select("skills").unique().sort("skills")
    schema.write_table(directory / "joint_skills.parquet", joint_skills, schema.JOINT_SKILLS)

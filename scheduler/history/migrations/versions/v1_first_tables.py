"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Index, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "berth_recorder",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("token", Text, nullable=False),
        Column("cluster", Text, nullable=False),
        Column("began", Double),
        Column("heard", Double),
    )
    op.create_table(
        "berth_tracked",
        Column("key", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "berth_jobs",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("namespace", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("user", Text, nullable=False),
        Column("queue", Text, nullable=False),
        Column("submitted", Double, nullable=False),
        Column("ended", Double, nullable=False),
        Column("stopped_by", Text, nullable=False),
        Column("details", Text, nullable=False),
        Index("berth_jobs_by_name", "namespace", "name"),
        Index("berth_jobs_by_end", "ended", "submitted"),
    )
    op.create_table(
        "berth_runs",
        Column("job", BigInteger, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "berth_usage",
        Column("job", BigInteger, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("model", Text, primary_key=True),
        Column("queue", Text, nullable=False),
        Column("namespace", Text, nullable=False),
        Column("user", Text, nullable=False),
        Column("gpu_seconds", Double, nullable=False),
        Column("measured", Double, nullable=False),
        Column("busy", Double, nullable=False),
        Column("idle", Double, nullable=False),
        Index(
            "berth_usage_by_day",
            "day",
            "queue",
            "namespace",
            "model",
            "user",
            "gpu_seconds",
            "measured",
            "busy",
            "idle",
        ),
    )
    op.create_table(
        "berth_shortfalls",
        Column("day", Integer, primary_key=True),
        Column("queue", Text, primary_key=True),
        Column("cause", Text, primary_key=True),
        Column("seconds", Double, nullable=False),
    )
    op.create_table(
        "berth_nodes",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("since", Double, nullable=False),
        Column("until", Double, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_table(
        "berth_gaps",
        Column("since", Double, primary_key=True),
        Column("until", Double, nullable=False),
    )

"""The tables as they are now. A change needs a file in migrations/versions, and a new VERSION."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

VERSION = "1"
VERSION_TABLE = "berth_version"

metadata = MetaData()

recorder = Table(
    "berth_recorder",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("token", Text, nullable=False),  # Of the one process that may write.
    Column("cluster", Text, nullable=False),
    Column("began", Double),
    Column("heard", Double),
)
tracked = Table(  # What the recorder needs to go on where it stopped.
    "berth_tracked",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
jobs = Table(
    "berth_jobs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("submitted", Double, nullable=False),
    Column("ended", Double, nullable=False),  # FOREVER until it has, so that one range finds a period's jobs.
    Column("stopped_by", Text, nullable=False),  # Each name, with a space on both sides.
    Column("details", Text, nullable=False),
    Index("berth_jobs_by_name", "namespace", "name"),
    Index("berth_jobs_by_end", "ended", "submitted"),
)
runs = Table(
    "berth_runs",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("details", Text, nullable=False),
)
usage = Table(
    "berth_usage",
    metadata,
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
        "berth_usage_by_day", "day", "queue", "namespace", "model", "user", "gpu_seconds", "measured", "busy", "idle"
    ),
)
shortfalls = Table(
    "berth_shortfalls",
    metadata,
    Column("day", Integer, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("cause", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
)
nodes = Table(
    "berth_nodes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("since", Double, nullable=False),
    Column("until", Double, nullable=False),
    Column("details", Text, nullable=False),
)
gaps = Table(
    "berth_gaps",
    metadata,
    Column("since", Double, primary_key=True),
    Column("until", Double, nullable=False),
)

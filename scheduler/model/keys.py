"""Berth's own label, annotation and condition keys. Other projects' keys sit beside the reader that uses them."""

GANG = "berth.dev/gang"
"""Label: the gang's name within the namespace. Also the name of the optional scheduling gate."""
GANG_SIZE = "berth.dev/gang-size"
"""Annotation: members needed before any starts."""
REQUIRED_TOPOLOGY = "berth.dev/required-topology"
"""Annotation: the whole gang stays within one domain of this level."""
SEGMENT_SIZE = "berth.dev/segment-size"
SEGMENT_TOPOLOGY = "berth.dev/segment-topology"
"""Annotations: each run of so many consecutive ranks stays within one domain of this level."""
SEGMENTS = "berth.dev/segments"
"""Annotation: segments within segments, the widest first, as in `64@spine,16@nvlink`."""
RANK = "berth.dev/rank"
"""Annotation: only where no controller's index gives it."""
QUEUE = "berth.dev/queue"
"""Label: the pod's queue."""
SPARES = "berth.dev/spares"
"""Annotation: how many nodes are kept ready beside the running gang."""
LAST_CHECKPOINT = "berth.dev/last-checkpoint"
"""Annotation: when the job last saved its work, as an RFC 3339 time or Unix seconds."""
NOTICE = "berth.dev/notice"
"""Annotation, on a pod or its controller: how long before a stop the job wants to be told, as in `5m`."""
SAVES_ON_STOP = "berth.dev/saves-on-stop"
"""Annotation, on a pod or its controller: `true` says that the job saves its work on SIGTERM."""
MOVABLE = "berth.dev/movable"
"""Annotation: `true` lets Berth restart the job elsewhere, and `false` overrides its queue."""
MOVE = "berth.dev/move"
"""Annotation: when `berth defrag --apply` asked for this pod to be moved, in Unix seconds."""
DRAIN = "berth.dev/drain"
"""Annotation: when `berth drain --apply` last asked for this pod to leave its cordoned node, in Unix seconds."""
PATIENCE = "berth.dev/patience"
"""Annotation: how long the gang prefers waiting for the fewest leaves to starting spread out, as in `30m`."""
TIME_LIMIT = "berth.dev/time-limit"
"""Annotation, on a pod or its controller: how long the job may run in all, as in `4h`."""
AFTER = "berth.dev/after"
"""Annotation, on a pod or its controller: the jobs of its namespace that must succeed first, with commas."""
BACKFILL = "berth.dev/backfill"
"""Annotation, on a pod or its controller: `false` keeps it from borrowing reserved nodes."""
HOLD = "berth.dev/hold"
"""Annotation, on a pod or its controller: `true` keeps the job from starting."""
IN_LINE_SINCE = "berth.dev/in-line-since"
"""Annotation, on a pod or its controller: it waits as if created then, in Unix seconds. Only a later time counts."""
USER = "berth.dev/user"
"""Annotation or label, on a pod or its controller: who submitted it, for its history."""

PLAN = "berth.dev/plan"
"""Annotation that Berth writes as a member binds."""
BINDING = "record.berth.dev/binding"
"""Annotation that Berth writes and signs as it binds any pod."""
STOP = "record.berth.dev/stop"
"""Annotation that Berth writes on a pod just before it evicts or deletes it."""
STOP_AT = "berth.dev/stop-at"
"""Annotation that Berth writes on the pods of a job that takes notice: when it stops them, at the latest."""
NUDGE = "berth.dev/nudge"
"""Annotation that Berth changes to make kube-scheduler look at a pod again."""
PLACED = "berth.dev/Placed"
"""Pod condition that carries the gang's reason."""
SUSPENSION = "berth.dev/suspension"
"""Annotation that Berth writes on a controller object as it suspends it, and removes once the job runs again."""
ORDER = "berth.dev/order"
"""Annotation on a ProvisioningRequest that Berth has made, and a label in its template."""
PROTECTED = "berth.dev/protected"
"""Node annotation that says which marks against scale-down are Berth's."""
DRAIN_TURN = "berth.dev/drain-turn"
"""Node annotation: when `berth drain --by` cordoned it. It is removed once every domain has had its turn."""
DEVICES = "berth.dev/devices"
"""Node annotation that the agent writes."""

POD_KEYS = frozenset(
    {
        GANG,
        GANG_SIZE,
        REQUIRED_TOPOLOGY,
        SEGMENT_SIZE,
        SEGMENT_TOPOLOGY,
        SEGMENTS,
        RANK,
        QUEUE,
        SPARES,
        LAST_CHECKPOINT,
        NOTICE,
        SAVES_ON_STOP,
        MOVABLE,
        MOVE,
        DRAIN,
        PATIENCE,
        TIME_LIMIT,
        AFTER,
        BACKFILL,
        HOLD,
        IN_LINE_SINCE,
        USER,
        PLAN,
        NUDGE,
    }
)

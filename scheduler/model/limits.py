"""Input past these limits is refused. Each is above what real clusters bring."""

MAX_GANG_SIZE = 16_384
MAX_ROLES = 64
MAX_SPARES = 32
MAX_RULE_SETS = 1024
"""Different sets of affinity and spread rules in one gang. Each Job of an exclusive JobSet has its own."""
MAX_QUERY_BYTES = 1 << 20
MAX_EXTENDER_BYTES = 128 << 20
"""The Nodes form carries whole Node objects, about 12 KiB each."""
MAX_DUMP_BYTES = 8 << 30
MAX_NESTING = 200
MAX_AMOUNT = 1 << 53
"""Of any one resource, in its smallest unit. Sums of a thousand of these still fit an int64."""
MAX_TRACE_BYTES = 256 << 20
MAX_PREFERENCES = 16
"""Of a pod's preferred terms about other pods, and of its soft spreads. Each costs a count, and no more are weighed."""
MAX_NAME = 253
"""Of a gang or a queue, as of any object in Kubernetes."""
MAX_LAYERS = 4
"""Of segments within segments."""

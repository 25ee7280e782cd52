from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NoQuery(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Toleration(_message.Message):
    __slots__ = ("key", "operator", "value", "effect")
    KEY_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    key: str
    operator: str
    value: str
    effect: str
    def __init__(self, key: _Optional[str] = ..., operator: _Optional[str] = ..., value: _Optional[str] = ..., effect: _Optional[str] = ...) -> None: ...

class Role(_message.Message):
    __slots__ = ("pods", "gpus_per_pod", "gpu_resource", "resources", "node_selector", "tolerations", "name")
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class NodeSelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_POD_FIELD_NUMBER: _ClassVar[int]
    GPU_RESOURCE_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    NODE_SELECTOR_FIELD_NUMBER: _ClassVar[int]
    TOLERATIONS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    pods: int
    gpus_per_pod: int
    gpu_resource: str
    resources: _containers.ScalarMap[str, str]
    node_selector: _containers.ScalarMap[str, str]
    tolerations: _containers.RepeatedCompositeFieldContainer[Toleration]
    name: str
    def __init__(self, pods: _Optional[int] = ..., gpus_per_pod: _Optional[int] = ..., gpu_resource: _Optional[str] = ..., resources: _Optional[_Mapping[str, str]] = ..., node_selector: _Optional[_Mapping[str, str]] = ..., tolerations: _Optional[_Iterable[_Union[Toleration, _Mapping]]] = ..., name: _Optional[str] = ...) -> None: ...

class PlacementQuery(_message.Message):
    __slots__ = ("pods", "gpus_per_pod", "gpu_resource", "resources", "node_selector", "tolerations", "roles", "required", "segment_size", "segment_level", "queue", "priority", "add", "like", "segments", "gpu_model")
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class NodeSelectorEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_POD_FIELD_NUMBER: _ClassVar[int]
    GPU_RESOURCE_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    NODE_SELECTOR_FIELD_NUMBER: _ClassVar[int]
    TOLERATIONS_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_SIZE_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_LEVEL_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    GPU_MODEL_FIELD_NUMBER: _ClassVar[int]
    pods: int
    gpus_per_pod: int
    gpu_resource: str
    resources: _containers.ScalarMap[str, str]
    node_selector: _containers.ScalarMap[str, str]
    tolerations: _containers.RepeatedCompositeFieldContainer[Toleration]
    roles: _containers.RepeatedCompositeFieldContainer[Role]
    required: str
    segment_size: int
    segment_level: str
    queue: str
    priority: int
    add: int
    like: str
    segments: str
    gpu_model: str
    def __init__(self, pods: _Optional[int] = ..., gpus_per_pod: _Optional[int] = ..., gpu_resource: _Optional[str] = ..., resources: _Optional[_Mapping[str, str]] = ..., node_selector: _Optional[_Mapping[str, str]] = ..., tolerations: _Optional[_Iterable[_Union[Toleration, _Mapping]]] = ..., roles: _Optional[_Iterable[_Union[Role, _Mapping]]] = ..., required: _Optional[str] = ..., segment_size: _Optional[int] = ..., segment_level: _Optional[str] = ..., queue: _Optional[str] = ..., priority: _Optional[int] = ..., add: _Optional[int] = ..., like: _Optional[str] = ..., segments: _Optional[str] = ..., gpu_model: _Optional[str] = ...) -> None: ...

class ManifestQuery(_message.Message):
    __slots__ = ("manifest", "add", "like")
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    manifest: str
    add: int
    like: str
    def __init__(self, manifest: _Optional[str] = ..., add: _Optional[int] = ..., like: _Optional[str] = ...) -> None: ...

class ExplainQuery(_message.Message):
    __slots__ = ("namespace", "name")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class CapacityQuery(_message.Message):
    __slots__ = ("gpus_per_pod", "gpu_resource", "add", "like", "gpu_memory")
    GPUS_PER_POD_FIELD_NUMBER: _ClassVar[int]
    GPU_RESOURCE_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    GPU_MEMORY_FIELD_NUMBER: _ClassVar[int]
    gpus_per_pod: int
    gpu_resource: str
    add: int
    like: str
    gpu_memory: int
    def __init__(self, gpus_per_pod: _Optional[int] = ..., gpu_resource: _Optional[str] = ..., add: _Optional[int] = ..., like: _Optional[str] = ..., gpu_memory: _Optional[int] = ...) -> None: ...

class DrainQuery(_message.Message):
    __slots__ = ("nodes", "domain")
    NODES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    domain: str
    def __init__(self, nodes: _Optional[_Iterable[str]] = ..., domain: _Optional[str] = ...) -> None: ...

class DefragQuery(_message.Message):
    __slots__ = ("namespace", "name")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class QueueQuery(_message.Message):
    __slots__ = ("queue", "namespace", "state", "limit")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    queue: str
    namespace: str
    state: str
    limit: int
    def __init__(self, queue: _Optional[str] = ..., namespace: _Optional[str] = ..., state: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class QuotaQuery(_message.Message):
    __slots__ = ("queue", "namespace")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    queue: str
    namespace: str
    def __init__(self, queue: _Optional[str] = ..., namespace: _Optional[str] = ...) -> None: ...

class UsageQuery(_message.Message):
    __slots__ = ("queue", "namespace", "since", "by", "until")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    queue: str
    namespace: str
    since: str
    by: _containers.RepeatedScalarFieldContainer[str]
    until: str
    def __init__(self, queue: _Optional[str] = ..., namespace: _Optional[str] = ..., since: _Optional[str] = ..., by: _Optional[_Iterable[str]] = ..., until: _Optional[str] = ...) -> None: ...

class HistoryQuery(_message.Message):
    __slots__ = ("namespace", "name", "since", "until", "queue", "user", "stopped", "stopped_by", "limit", "before", "nodes", "failing_nodes")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_BY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    FAILING_NODES_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    since: str
    until: str
    queue: str
    user: str
    stopped: bool
    stopped_by: str
    limit: int
    before: int
    nodes: bool
    failing_nodes: bool
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., queue: _Optional[str] = ..., user: _Optional[str] = ..., stopped: _Optional[bool] = ..., stopped_by: _Optional[str] = ..., limit: _Optional[int] = ..., before: _Optional[int] = ..., nodes: _Optional[bool] = ..., failing_nodes: _Optional[bool] = ...) -> None: ...

class OtherJobs(_message.Message):
    __slots__ = ("state", "jobs", "gpus", "ahead")
    STATE_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    state: str
    jobs: int
    gpus: int
    ahead: int
    def __init__(self, state: _Optional[str] = ..., jobs: _Optional[int] = ..., gpus: _Optional[int] = ..., ahead: _Optional[int] = ...) -> None: ...

class OtherNodes(_message.Message):
    __slots__ = ("nodes", "gpus", "free")
    NODES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    nodes: int
    gpus: int
    free: int
    def __init__(self, nodes: _Optional[int] = ..., gpus: _Optional[int] = ..., free: _Optional[int] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("rank", "node")
    RANK_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    rank: int
    node: str
    def __init__(self, rank: _Optional[int] = ..., node: _Optional[str] = ...) -> None: ...

class Loss(_message.Message):
    __slots__ = ("name", "pods", "gpus", "gpu_hours")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    name: str
    pods: int
    gpus: int
    gpu_hours: float
    def __init__(self, name: _Optional[str] = ..., pods: _Optional[int] = ..., gpus: _Optional[int] = ..., gpu_hours: _Optional[float] = ...) -> None: ...

class Remedy(_message.Message):
    __slots__ = ("action", "nodes", "pods", "summary", "moves", "required", "segment_size", "racks", "like", "losses")
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ACTION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_SIZE_FIELD_NUMBER: _ClassVar[int]
    RACKS_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    action: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    pods: _containers.RepeatedScalarFieldContainer[str]
    summary: str
    moves: _containers.ScalarMap[str, str]
    required: str
    segment_size: int
    racks: _containers.RepeatedScalarFieldContainer[int]
    like: str
    losses: _containers.RepeatedCompositeFieldContainer[Loss]
    def __init__(self, action: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., pods: _Optional[_Iterable[str]] = ..., summary: _Optional[str] = ..., moves: _Optional[_Mapping[str, str]] = ..., required: _Optional[str] = ..., segment_size: _Optional[int] = ..., racks: _Optional[_Iterable[int]] = ..., like: _Optional[str] = ..., losses: _Optional[_Iterable[_Union[Loss, _Mapping]]] = ...) -> None: ...

class Bottleneck(_message.Message):
    __slots__ = ("link", "inside_node", "sources", "caveat", "cards")
    LINK_FIELD_NUMBER: _ClassVar[int]
    INSIDE_NODE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    CAVEAT_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    link: str
    inside_node: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    caveat: str
    cards: str
    def __init__(self, link: _Optional[str] = ..., inside_node: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., caveat: _Optional[str] = ..., cards: _Optional[str] = ...) -> None: ...

class PlacementAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "fits", "exact", "assignments", "spans", "reason", "cause", "remedies", "bottleneck", "missing_levels")
    class SpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    FITS_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REMEDIES_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_FIELD_NUMBER: _ClassVar[int]
    MISSING_LEVELS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    fits: bool
    exact: bool
    assignments: _containers.RepeatedCompositeFieldContainer[Assignment]
    spans: _containers.ScalarMap[str, int]
    reason: str
    cause: str
    remedies: _containers.RepeatedCompositeFieldContainer[Remedy]
    bottleneck: Bottleneck
    missing_levels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., fits: _Optional[bool] = ..., exact: _Optional[bool] = ..., assignments: _Optional[_Iterable[_Union[Assignment, _Mapping]]] = ..., spans: _Optional[_Mapping[str, int]] = ..., reason: _Optional[str] = ..., cause: _Optional[str] = ..., remedies: _Optional[_Iterable[_Union[Remedy, _Mapping]]] = ..., bottleneck: _Optional[_Union[Bottleneck, _Mapping]] = ..., missing_levels: _Optional[_Iterable[str]] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "fits", "exact", "assignments", "spans", "reason", "cause", "remedies", "bottleneck", "name", "state", "members", "minimum", "place_in_line", "best_spans", "missing_levels", "blocked_by", "earliest_start_seconds", "latest_start_seconds", "past", "activity", "busy_gpus", "idle_seconds", "advice")
    class SpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class BestSpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    FITS_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REMEDIES_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    PLACE_IN_LINE_FIELD_NUMBER: _ClassVar[int]
    BEST_SPANS_FIELD_NUMBER: _ClassVar[int]
    MISSING_LEVELS_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_BY_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LATEST_START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PAST_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    BUSY_GPUS_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    fits: bool
    exact: bool
    assignments: _containers.RepeatedCompositeFieldContainer[Assignment]
    spans: _containers.ScalarMap[str, int]
    reason: str
    cause: str
    remedies: _containers.RepeatedCompositeFieldContainer[Remedy]
    bottleneck: Bottleneck
    name: str
    state: str
    members: int
    minimum: int
    place_in_line: int
    best_spans: _containers.ScalarMap[str, int]
    missing_levels: _containers.RepeatedScalarFieldContainer[str]
    blocked_by: _containers.RepeatedScalarFieldContainer[str]
    earliest_start_seconds: int
    latest_start_seconds: int
    past: _containers.RepeatedCompositeFieldContainer[RecordedJob]
    activity: float
    busy_gpus: float
    idle_seconds: int
    advice: str
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., fits: _Optional[bool] = ..., exact: _Optional[bool] = ..., assignments: _Optional[_Iterable[_Union[Assignment, _Mapping]]] = ..., spans: _Optional[_Mapping[str, int]] = ..., reason: _Optional[str] = ..., cause: _Optional[str] = ..., remedies: _Optional[_Iterable[_Union[Remedy, _Mapping]]] = ..., bottleneck: _Optional[_Union[Bottleneck, _Mapping]] = ..., name: _Optional[str] = ..., state: _Optional[str] = ..., members: _Optional[int] = ..., minimum: _Optional[int] = ..., place_in_line: _Optional[int] = ..., best_spans: _Optional[_Mapping[str, int]] = ..., missing_levels: _Optional[_Iterable[str]] = ..., blocked_by: _Optional[_Iterable[str]] = ..., earliest_start_seconds: _Optional[int] = ..., latest_start_seconds: _Optional[int] = ..., past: _Optional[_Iterable[_Union[RecordedJob, _Mapping]]] = ..., activity: _Optional[float] = ..., busy_gpus: _Optional[float] = ..., idle_seconds: _Optional[int] = ..., advice: _Optional[str] = ...) -> None: ...

class Devices(_message.Message):
    __slots__ = ("model", "resource", "kind", "nodes", "total", "free", "held", "unavailable", "partly_used", "free_mebibytes", "booked")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_FIELD_NUMBER: _ClassVar[int]
    PARTLY_USED_FIELD_NUMBER: _ClassVar[int]
    FREE_MEBIBYTES_FIELD_NUMBER: _ClassVar[int]
    BOOKED_FIELD_NUMBER: _ClassVar[int]
    model: str
    resource: str
    kind: str
    nodes: int
    total: int
    free: int
    held: int
    unavailable: int
    partly_used: int
    free_mebibytes: int
    booked: int
    def __init__(self, model: _Optional[str] = ..., resource: _Optional[str] = ..., kind: _Optional[str] = ..., nodes: _Optional[int] = ..., total: _Optional[int] = ..., free: _Optional[int] = ..., held: _Optional[int] = ..., unavailable: _Optional[int] = ..., partly_used: _Optional[int] = ..., free_mebibytes: _Optional[int] = ..., booked: _Optional[int] = ...) -> None: ...

class QueueUse(_message.Message):
    __slots__ = ("name", "gpus", "guaranteed_gpus", "limit_gpus", "waiting_gangs", "parent")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GUARANTEED_GPUS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_GPUS_FIELD_NUMBER: _ClassVar[int]
    WAITING_GANGS_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    gpus: int
    guaranteed_gpus: int
    limit_gpus: int
    waiting_gangs: int
    parent: str
    def __init__(self, name: _Optional[str] = ..., gpus: _Optional[int] = ..., guaranteed_gpus: _Optional[int] = ..., limit_gpus: _Optional[int] = ..., waiting_gangs: _Optional[int] = ..., parent: _Optional[str] = ...) -> None: ...

class SpreadGang(_message.Message):
    __slots__ = ("name", "spans", "best_spans")
    class SpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class BestSpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    BEST_SPANS_FIELD_NUMBER: _ClassVar[int]
    name: str
    spans: _containers.ScalarMap[str, int]
    best_spans: _containers.ScalarMap[str, int]
    def __init__(self, name: _Optional[str] = ..., spans: _Optional[_Mapping[str, int]] = ..., best_spans: _Optional[_Mapping[str, int]] = ...) -> None: ...

class SuspectNode(_message.Message):
    __slots__ = ("name", "reason", "until", "closed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    name: str
    reason: str
    until: str
    closed: bool
    def __init__(self, name: _Optional[str] = ..., reason: _Optional[str] = ..., until: _Optional[str] = ..., closed: _Optional[bool] = ...) -> None: ...

class CapacityAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "devices", "gpus_per_pod", "slots", "largest_gang", "fragmented_gpus", "stranded_gpus", "queues", "spread_gangs", "suspect_nodes", "gpu_memory", "others")
    class LargestGangEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_POD_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_GANG_FIELD_NUMBER: _ClassVar[int]
    FRAGMENTED_GPUS_FIELD_NUMBER: _ClassVar[int]
    STRANDED_GPUS_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    SPREAD_GANGS_FIELD_NUMBER: _ClassVar[int]
    SUSPECT_NODES_FIELD_NUMBER: _ClassVar[int]
    GPU_MEMORY_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    devices: _containers.RepeatedCompositeFieldContainer[Devices]
    gpus_per_pod: int
    slots: int
    largest_gang: _containers.ScalarMap[str, int]
    fragmented_gpus: int
    stranded_gpus: int
    queues: _containers.RepeatedCompositeFieldContainer[QueueUse]
    spread_gangs: _containers.RepeatedCompositeFieldContainer[SpreadGang]
    suspect_nodes: _containers.RepeatedCompositeFieldContainer[SuspectNode]
    gpu_memory: int
    others: _containers.RepeatedCompositeFieldContainer[OtherJobs]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., devices: _Optional[_Iterable[_Union[Devices, _Mapping]]] = ..., gpus_per_pod: _Optional[int] = ..., slots: _Optional[int] = ..., largest_gang: _Optional[_Mapping[str, int]] = ..., fragmented_gpus: _Optional[int] = ..., stranded_gpus: _Optional[int] = ..., queues: _Optional[_Iterable[_Union[QueueUse, _Mapping]]] = ..., spread_gangs: _Optional[_Iterable[_Union[SpreadGang, _Mapping]]] = ..., suspect_nodes: _Optional[_Iterable[_Union[SuspectNode, _Mapping]]] = ..., gpu_memory: _Optional[int] = ..., others: _Optional[_Iterable[_Union[OtherJobs, _Mapping]]] = ...) -> None: ...

class BrokenGang(_message.Message):
    __slots__ = ("name", "members", "members_lost", "idle_gpus", "outcome", "moves")
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_LOST_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    name: str
    members: int
    members_lost: int
    idle_gpus: int
    outcome: str
    moves: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., members: _Optional[int] = ..., members_lost: _Optional[int] = ..., idle_gpus: _Optional[int] = ..., outcome: _Optional[str] = ..., moves: _Optional[_Mapping[str, str]] = ...) -> None: ...

class DrainedPod(_message.Message):
    __slots__ = ("name", "gpus", "to", "fails")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    FAILS_FIELD_NUMBER: _ClassVar[int]
    name: str
    gpus: int
    to: str
    fails: bool
    def __init__(self, name: _Optional[str] = ..., gpus: _Optional[int] = ..., to: _Optional[str] = ..., fails: _Optional[bool] = ...) -> None: ...

class DrainedJob(_message.Message):
    __slots__ = ("name", "gpus", "action", "to", "why", "notice_seconds", "gpu_hours_lost", "pods", "by_berth")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    NOTICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_LOST_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    BY_BERTH_FIELD_NUMBER: _ClassVar[int]
    name: str
    gpus: int
    action: str
    to: _containers.RepeatedScalarFieldContainer[str]
    why: str
    notice_seconds: float
    gpu_hours_lost: float
    pods: _containers.RepeatedScalarFieldContainer[str]
    by_berth: bool
    def __init__(self, name: _Optional[str] = ..., gpus: _Optional[int] = ..., action: _Optional[str] = ..., to: _Optional[_Iterable[str]] = ..., why: _Optional[str] = ..., notice_seconds: _Optional[float] = ..., gpu_hours_lost: _Optional[float] = ..., pods: _Optional[_Iterable[str]] = ..., by_berth: _Optional[bool] = ...) -> None: ...

class DrainAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "nodes", "gangs", "idle_gpus", "pods", "blocking_budgets", "others", "jobs")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    GANGS_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    BLOCKING_BUDGETS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    gangs: _containers.RepeatedCompositeFieldContainer[BrokenGang]
    idle_gpus: int
    pods: _containers.RepeatedCompositeFieldContainer[DrainedPod]
    blocking_budgets: _containers.RepeatedScalarFieldContainer[str]
    others: _containers.RepeatedCompositeFieldContainer[OtherJobs]
    jobs: _containers.RepeatedCompositeFieldContainer[DrainedJob]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., nodes: _Optional[_Iterable[str]] = ..., gangs: _Optional[_Iterable[_Union[BrokenGang, _Mapping]]] = ..., idle_gpus: _Optional[int] = ..., pods: _Optional[_Iterable[_Union[DrainedPod, _Mapping]]] = ..., blocking_budgets: _Optional[_Iterable[str]] = ..., others: _Optional[_Iterable[_Union[OtherJobs, _Mapping]]] = ..., jobs: _Optional[_Iterable[_Union[DrainedJob, _Mapping]]] = ...) -> None: ...

class MovedPod(_message.Message):
    __slots__ = ("name", "to", "job")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    name: str
    to: str
    job: str
    def __init__(self, name: _Optional[str] = ..., to: _Optional[str] = ..., job: _Optional[str] = ..., **kwargs) -> None: ...

class DefragAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "job", "summary", "moves", "gpu_hours_lost", "losses", "freed")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_LOST_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    FREED_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    job: str
    summary: str
    moves: _containers.RepeatedCompositeFieldContainer[MovedPod]
    gpu_hours_lost: float
    losses: _containers.RepeatedCompositeFieldContainer[Loss]
    freed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., job: _Optional[str] = ..., summary: _Optional[str] = ..., moves: _Optional[_Iterable[_Union[MovedPod, _Mapping]]] = ..., gpu_hours_lost: _Optional[float] = ..., losses: _Optional[_Iterable[_Union[Loss, _Mapping]]] = ..., freed: _Optional[_Iterable[str]] = ...) -> None: ...

class Domain(_message.Message):
    __slots__ = ("level", "name", "parent", "gpus", "free")
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    level: str
    name: str
    parent: int
    gpus: int
    free: int
    def __init__(self, level: _Optional[str] = ..., name: _Optional[str] = ..., parent: _Optional[int] = ..., gpus: _Optional[int] = ..., free: _Optional[int] = ...) -> None: ...

class Use(_message.Message):
    __slots__ = ("owner", "gpus", "gang", "held", "cards", "pods")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    owner: str
    gpus: int
    gang: bool
    held: bool
    cards: float
    pods: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, owner: _Optional[str] = ..., gpus: _Optional[int] = ..., gang: _Optional[bool] = ..., held: _Optional[bool] = ..., cards: _Optional[float] = ..., pods: _Optional[_Iterable[str]] = ...) -> None: ...

class Card(_message.Message):
    __slots__ = ("id", "mebibytes", "free_mebibytes", "used", "users", "state")
    ID_FIELD_NUMBER: _ClassVar[int]
    MEBIBYTES_FIELD_NUMBER: _ClassVar[int]
    FREE_MEBIBYTES_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    id: str
    mebibytes: int
    free_mebibytes: int
    used: float
    users: int
    state: str
    def __init__(self, id: _Optional[str] = ..., mebibytes: _Optional[int] = ..., free_mebibytes: _Optional[int] = ..., used: _Optional[float] = ..., users: _Optional[int] = ..., state: _Optional[str] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "domain", "product", "gpus", "free", "slices", "state", "links", "missing_levels", "uses", "taints", "cards")
    class SlicesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    PRODUCT_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    MISSING_LEVELS_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    TAINTS_FIELD_NUMBER: _ClassVar[int]
    CARDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    domain: int
    product: str
    gpus: int
    free: int
    slices: _containers.ScalarMap[str, int]
    state: str
    links: str
    missing_levels: _containers.RepeatedScalarFieldContainer[str]
    uses: _containers.RepeatedCompositeFieldContainer[Use]
    taints: _containers.RepeatedScalarFieldContainer[str]
    cards: _containers.RepeatedCompositeFieldContainer[Card]
    def __init__(self, name: _Optional[str] = ..., domain: _Optional[int] = ..., product: _Optional[str] = ..., gpus: _Optional[int] = ..., free: _Optional[int] = ..., slices: _Optional[_Mapping[str, int]] = ..., state: _Optional[str] = ..., links: _Optional[str] = ..., missing_levels: _Optional[_Iterable[str]] = ..., uses: _Optional[_Iterable[_Union[Use, _Mapping]]] = ..., taints: _Optional[_Iterable[str]] = ..., cards: _Optional[_Iterable[_Union[Card, _Mapping]]] = ...) -> None: ...

class TopologyAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "levels", "schemes", "domains", "nodes", "other_nodes")
    class SchemesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    SCHEMES_FIELD_NUMBER: _ClassVar[int]
    DOMAINS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OTHER_NODES_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    levels: _containers.RepeatedScalarFieldContainer[str]
    schemes: _containers.ScalarMap[str, int]
    domains: _containers.RepeatedCompositeFieldContainer[Domain]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    other_nodes: OtherNodes
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., levels: _Optional[_Iterable[str]] = ..., schemes: _Optional[_Mapping[str, int]] = ..., domains: _Optional[_Iterable[_Union[Domain, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., other_nodes: _Optional[_Union[OtherNodes, _Mapping]] = ...) -> None: ...

class Gang(_message.Message):
    __slots__ = ("name", "state", "running", "pending", "minimum", "gpus", "reason")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: str
    running: int
    pending: int
    minimum: int
    gpus: int
    reason: str
    def __init__(self, name: _Optional[str] = ..., state: _Optional[str] = ..., running: _Optional[int] = ..., pending: _Optional[int] = ..., minimum: _Optional[int] = ..., gpus: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class GangsAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "gangs", "others")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    GANGS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    gangs: _containers.RepeatedCompositeFieldContainer[Gang]
    others: _containers.RepeatedCompositeFieldContainer[OtherJobs]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., gangs: _Optional[_Iterable[_Union[Gang, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[OtherJobs, _Mapping]]] = ...) -> None: ...

class QueuedJob(_message.Message):
    __slots__ = ("position", "namespace", "name", "state", "queue", "priority", "gpus", "pods", "since", "cause", "reason", "blocked_by", "earliest_start_seconds", "latest_start_seconds", "running_pods", "age_seconds", "elapsed_seconds", "nodes", "activity", "busy_gpus", "idle_seconds", "advice")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_BY_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LATEST_START_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_PODS_FIELD_NUMBER: _ClassVar[int]
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    BUSY_GPUS_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    position: int
    namespace: str
    name: str
    state: str
    queue: str
    priority: int
    gpus: int
    pods: int
    since: str
    cause: str
    reason: str
    blocked_by: _containers.RepeatedScalarFieldContainer[str]
    earliest_start_seconds: int
    latest_start_seconds: int
    running_pods: int
    age_seconds: int
    elapsed_seconds: int
    nodes: _containers.RepeatedScalarFieldContainer[str]
    activity: float
    busy_gpus: float
    idle_seconds: int
    advice: str
    def __init__(self, position: _Optional[int] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[str] = ..., queue: _Optional[str] = ..., priority: _Optional[int] = ..., gpus: _Optional[int] = ..., pods: _Optional[int] = ..., since: _Optional[str] = ..., cause: _Optional[str] = ..., reason: _Optional[str] = ..., blocked_by: _Optional[_Iterable[str]] = ..., earliest_start_seconds: _Optional[int] = ..., latest_start_seconds: _Optional[int] = ..., running_pods: _Optional[int] = ..., age_seconds: _Optional[int] = ..., elapsed_seconds: _Optional[int] = ..., nodes: _Optional[_Iterable[str]] = ..., activity: _Optional[float] = ..., busy_gpus: _Optional[float] = ..., idle_seconds: _Optional[int] = ..., advice: _Optional[str] = ...) -> None: ...

class QueueAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "jobs", "others")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[QueuedJob]
    others: _containers.RepeatedCompositeFieldContainer[OtherJobs]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[QueuedJob, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[OtherJobs, _Mapping]]] = ...) -> None: ...

class QueueQuota(_message.Message):
    __slots__ = ("name", "parent", "depth", "weight", "guaranteed", "limit", "used", "borrowed", "decayed_usage", "share", "fair_share", "waiting_jobs", "owed_gpus", "loans", "below_guarantee_seconds", "models", "budget", "lenders")
    class GuaranteedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class LimitEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class UsedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class BorrowedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class BelowGuaranteeSecondsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    GUARANTEED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    BORROWED_FIELD_NUMBER: _ClassVar[int]
    DECAYED_USAGE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    FAIR_SHARE_FIELD_NUMBER: _ClassVar[int]
    WAITING_JOBS_FIELD_NUMBER: _ClassVar[int]
    OWED_GPUS_FIELD_NUMBER: _ClassVar[int]
    LOANS_FIELD_NUMBER: _ClassVar[int]
    BELOW_GUARANTEE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    LENDERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    parent: str
    depth: int
    weight: float
    guaranteed: _containers.ScalarMap[str, float]
    limit: _containers.ScalarMap[str, float]
    used: _containers.ScalarMap[str, float]
    borrowed: _containers.ScalarMap[str, float]
    decayed_usage: float
    share: float
    fair_share: float
    waiting_jobs: int
    owed_gpus: int
    loans: _containers.RepeatedCompositeFieldContainer[Loan]
    below_guarantee_seconds: _containers.ScalarMap[str, int]
    models: _containers.RepeatedCompositeFieldContainer[ModelUse]
    budget: Budget
    lenders: _containers.RepeatedCompositeFieldContainer[Lender]
    def __init__(self, name: _Optional[str] = ..., parent: _Optional[str] = ..., depth: _Optional[int] = ..., weight: _Optional[float] = ..., guaranteed: _Optional[_Mapping[str, float]] = ..., limit: _Optional[_Mapping[str, float]] = ..., used: _Optional[_Mapping[str, float]] = ..., borrowed: _Optional[_Mapping[str, float]] = ..., decayed_usage: _Optional[float] = ..., share: _Optional[float] = ..., fair_share: _Optional[float] = ..., waiting_jobs: _Optional[int] = ..., owed_gpus: _Optional[int] = ..., loans: _Optional[_Iterable[_Union[Loan, _Mapping]]] = ..., below_guarantee_seconds: _Optional[_Mapping[str, int]] = ..., models: _Optional[_Iterable[_Union[ModelUse, _Mapping]]] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., lenders: _Optional[_Iterable[_Union[Lender, _Mapping]]] = ...) -> None: ...

class Lender(_message.Message):
    __slots__ = ("queue", "resource", "amount")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    queue: str
    resource: str
    amount: float
    def __init__(self, queue: _Optional[str] = ..., resource: _Optional[str] = ..., amount: _Optional[float] = ...) -> None: ...

class ModelUse(_message.Message):
    __slots__ = ("model", "allocated", "measured", "busy", "idle")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ALLOCATED_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    model: str
    allocated: float
    measured: float
    busy: float
    idle: float
    def __init__(self, model: _Optional[str] = ..., allocated: _Optional[float] = ..., measured: _Optional[float] = ..., busy: _Optional[float] = ..., idle: _Optional[float] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("gpu_hours", "period", "spent_gpu_hours", "renews", "state")
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    SPENT_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    RENEWS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    gpu_hours: float
    period: str
    spent_gpu_hours: float
    renews: str
    state: str
    def __init__(self, gpu_hours: _Optional[float] = ..., period: _Optional[str] = ..., spent_gpu_hours: _Optional[float] = ..., renews: _Optional[str] = ..., state: _Optional[str] = ...) -> None: ...

class Loan(_message.Message):
    __slots__ = ("queue", "resource", "amount", "jobs", "why")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    queue: str
    resource: str
    amount: float
    jobs: _containers.RepeatedScalarFieldContainer[str]
    why: str
    def __init__(self, queue: _Optional[str] = ..., resource: _Optional[str] = ..., amount: _Optional[float] = ..., jobs: _Optional[_Iterable[str]] = ..., why: _Optional[str] = ...) -> None: ...

class Booking(_message.Message):
    __slots__ = ("name", "domain", "start", "until", "queues", "nodes", "state")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    domain: str
    start: str
    until: str
    queues: _containers.RepeatedScalarFieldContainer[str]
    nodes: int
    state: str
    def __init__(self, name: _Optional[str] = ..., domain: _Optional[str] = ..., start: _Optional[str] = ..., until: _Optional[str] = ..., queues: _Optional[_Iterable[str]] = ..., nodes: _Optional[int] = ..., state: _Optional[str] = ...) -> None: ...

class QuotaAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "queues", "bookings")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    BOOKINGS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    queues: _containers.RepeatedCompositeFieldContainer[QueueQuota]
    bookings: _containers.RepeatedCompositeFieldContainer[Booking]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., queues: _Optional[_Iterable[_Union[QueueQuota, _Mapping]]] = ..., bookings: _Optional[_Iterable[_Union[Booking, _Mapping]]] = ...) -> None: ...

class UsageRow(_message.Message):
    __slots__ = ("day", "queue", "namespace", "model", "gpu_hours", "job", "user", "measured_gpu_hours", "busy_gpu_hours", "idle_gpu_hours", "cost", "idle_cost")
    DAY_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    MEASURED_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    BUSY_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    IDLE_COST_FIELD_NUMBER: _ClassVar[int]
    day: str
    queue: str
    namespace: str
    model: str
    gpu_hours: float
    job: str
    user: str
    measured_gpu_hours: float
    busy_gpu_hours: float
    idle_gpu_hours: float
    cost: float
    idle_cost: float
    def __init__(self, day: _Optional[str] = ..., queue: _Optional[str] = ..., namespace: _Optional[str] = ..., model: _Optional[str] = ..., gpu_hours: _Optional[float] = ..., job: _Optional[str] = ..., user: _Optional[str] = ..., measured_gpu_hours: _Optional[float] = ..., busy_gpu_hours: _Optional[float] = ..., idle_gpu_hours: _Optional[float] = ..., cost: _Optional[float] = ..., idle_cost: _Optional[float] = ...) -> None: ...

class UsageAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "since", "by", "rows", "gpu_hours", "until", "measured_gpu_hours", "busy_gpu_hours", "idle_gpu_hours", "cost", "idle_cost")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    MEASURED_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    BUSY_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    IDLE_COST_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    since: str
    by: _containers.RepeatedScalarFieldContainer[str]
    rows: _containers.RepeatedCompositeFieldContainer[UsageRow]
    gpu_hours: float
    until: str
    measured_gpu_hours: float
    busy_gpu_hours: float
    idle_gpu_hours: float
    cost: float
    idle_cost: float
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., since: _Optional[str] = ..., by: _Optional[_Iterable[str]] = ..., rows: _Optional[_Iterable[_Union[UsageRow, _Mapping]]] = ..., gpu_hours: _Optional[float] = ..., until: _Optional[str] = ..., measured_gpu_hours: _Optional[float] = ..., busy_gpu_hours: _Optional[float] = ..., idle_gpu_hours: _Optional[float] = ..., cost: _Optional[float] = ..., idle_cost: _Optional[float] = ...) -> None: ...

class IdleJob(_message.Message):
    __slots__ = ("namespace", "name", "queue", "gpus", "idle_seconds", "user", "kind", "nodes", "when_idle", "idle_cost")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    WHEN_IDLE_FIELD_NUMBER: _ClassVar[int]
    IDLE_COST_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    queue: str
    gpus: int
    idle_seconds: int
    user: str
    kind: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    when_idle: str
    idle_cost: float
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., queue: _Optional[str] = ..., gpus: _Optional[int] = ..., idle_seconds: _Optional[int] = ..., user: _Optional[str] = ..., kind: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., when_idle: _Optional[str] = ..., idle_cost: _Optional[float] = ...) -> None: ...

class UnderusedJob(_message.Message):
    __slots__ = ("namespace", "name", "queue", "gpus", "user", "advice")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    queue: str
    gpus: int
    user: str
    advice: str
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., queue: _Optional[str] = ..., gpus: _Optional[int] = ..., user: _Optional[str] = ..., advice: _Optional[str] = ...) -> None: ...

class IdleAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "jobs", "idle_after_seconds", "underused", "models", "others")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    IDLE_AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UNDERUSED_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[IdleJob]
    idle_after_seconds: float
    underused: _containers.RepeatedCompositeFieldContainer[UnderusedJob]
    models: _containers.RepeatedCompositeFieldContainer[ModelUse]
    others: _containers.RepeatedCompositeFieldContainer[OtherJobs]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[IdleJob, _Mapping]]] = ..., idle_after_seconds: _Optional[float] = ..., underused: _Optional[_Iterable[_Union[UnderusedJob, _Mapping]]] = ..., models: _Optional[_Iterable[_Union[ModelUse, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[OtherJobs, _Mapping]]] = ...) -> None: ...

class RecordedWait(_message.Message):
    __slots__ = ("started", "ended", "seconds", "cause", "reason", "held_seconds")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    HELD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    started: str
    ended: str
    seconds: int
    cause: str
    reason: str
    held_seconds: int
    def __init__(self, started: _Optional[str] = ..., ended: _Optional[str] = ..., seconds: _Optional[int] = ..., cause: _Optional[str] = ..., reason: _Optional[str] = ..., held_seconds: _Optional[int] = ...) -> None: ...

class RecordedStop(_message.Message):
    __slots__ = ("at", "kind", "stopped_by", "why")
    AT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STOPPED_BY_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    at: str
    kind: str
    stopped_by: str
    why: str
    def __init__(self, at: _Optional[str] = ..., kind: _Optional[str] = ..., stopped_by: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class RecordedRun(_message.Message):
    __slots__ = ("started", "ended", "nodes", "stopped_by", "why", "outcome", "spans", "gpus", "pods", "gpu_hours", "partial_seconds", "partial_gpu_hours", "stops")
    class SpansEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    STARTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    STOPPED_BY_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    started: str
    ended: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    stopped_by: str
    why: str
    outcome: str
    spans: _containers.ScalarMap[str, int]
    gpus: float
    pods: int
    gpu_hours: float
    partial_seconds: int
    partial_gpu_hours: float
    stops: _containers.RepeatedCompositeFieldContainer[RecordedStop]
    def __init__(self, started: _Optional[str] = ..., ended: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., stopped_by: _Optional[str] = ..., why: _Optional[str] = ..., outcome: _Optional[str] = ..., spans: _Optional[_Mapping[str, int]] = ..., gpus: _Optional[float] = ..., pods: _Optional[int] = ..., gpu_hours: _Optional[float] = ..., partial_seconds: _Optional[int] = ..., partial_gpu_hours: _Optional[float] = ..., stops: _Optional[_Iterable[_Union[RecordedStop, _Mapping]]] = ...) -> None: ...

class RecordedJob(_message.Message):
    __slots__ = ("namespace", "name", "user", "queue", "gpus", "submitted", "ended", "outcome", "gpu_hours", "runs", "waits", "kind", "scheduler", "priority", "pods", "gpu_hours_by_model", "gang", "measured_gpu_hours", "busy_gpu_hours", "idle_gpu_hours", "cost", "idle_cost")
    class GpuHoursByModelEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_BY_MODEL_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    MEASURED_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    BUSY_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    IDLE_COST_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    name: str
    user: str
    queue: str
    gpus: float
    submitted: str
    ended: str
    outcome: str
    gpu_hours: float
    runs: _containers.RepeatedCompositeFieldContainer[RecordedRun]
    waits: _containers.RepeatedCompositeFieldContainer[RecordedWait]
    kind: str
    scheduler: str
    priority: int
    pods: int
    gpu_hours_by_model: _containers.ScalarMap[str, float]
    gang: bool
    measured_gpu_hours: float
    busy_gpu_hours: float
    idle_gpu_hours: float
    cost: float
    idle_cost: float
    def __init__(self, namespace: _Optional[str] = ..., name: _Optional[str] = ..., user: _Optional[str] = ..., queue: _Optional[str] = ..., gpus: _Optional[float] = ..., submitted: _Optional[str] = ..., ended: _Optional[str] = ..., outcome: _Optional[str] = ..., gpu_hours: _Optional[float] = ..., runs: _Optional[_Iterable[_Union[RecordedRun, _Mapping]]] = ..., waits: _Optional[_Iterable[_Union[RecordedWait, _Mapping]]] = ..., kind: _Optional[str] = ..., scheduler: _Optional[str] = ..., priority: _Optional[int] = ..., pods: _Optional[int] = ..., gpu_hours_by_model: _Optional[_Mapping[str, float]] = ..., gang: _Optional[bool] = ..., measured_gpu_hours: _Optional[float] = ..., busy_gpu_hours: _Optional[float] = ..., idle_gpu_hours: _Optional[float] = ..., cost: _Optional[float] = ..., idle_cost: _Optional[float] = ...) -> None: ...

class RecordedGap(_message.Message):
    __slots__ = ("since", "until")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    since: str
    until: str
    def __init__(self, since: _Optional[str] = ..., until: _Optional[str] = ...) -> None: ...

class RecordedNode(_message.Message):
    __slots__ = ("name", "model", "gpus", "domains", "seconds")
    class DomainsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    DOMAINS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    model: str
    gpus: int
    domains: _containers.ScalarMap[str, str]
    seconds: int
    def __init__(self, name: _Optional[str] = ..., model: _Optional[str] = ..., gpus: _Optional[int] = ..., domains: _Optional[_Mapping[str, str]] = ..., seconds: _Optional[int] = ...) -> None: ...

class FailingNode(_message.Message):
    __slots__ = ("name", "runs", "failed", "share_elsewhere", "last_failed", "jobs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    SHARE_ELSEWHERE_FIELD_NUMBER: _ClassVar[int]
    LAST_FAILED_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    name: str
    runs: int
    failed: int
    share_elsewhere: float
    last_failed: str
    jobs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., runs: _Optional[int] = ..., failed: _Optional[int] = ..., share_elsewhere: _Optional[float] = ..., last_failed: _Optional[str] = ..., jobs: _Optional[_Iterable[str]] = ...) -> None: ...

class HistoryAnswer(_message.Message):
    __slots__ = ("age_seconds", "not_checked", "warnings", "jobs", "since", "until", "recorded_since", "gaps", "next", "nodes", "failing_nodes")
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    RECORDED_SINCE_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    FAILING_NODES_FIELD_NUMBER: _ClassVar[int]
    age_seconds: float
    not_checked: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[RecordedJob]
    since: str
    until: str
    recorded_since: str
    gaps: _containers.RepeatedCompositeFieldContainer[RecordedGap]
    next: int
    nodes: _containers.RepeatedCompositeFieldContainer[RecordedNode]
    failing_nodes: _containers.RepeatedCompositeFieldContainer[FailingNode]
    def __init__(self, age_seconds: _Optional[float] = ..., not_checked: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[RecordedJob, _Mapping]]] = ..., since: _Optional[str] = ..., until: _Optional[str] = ..., recorded_since: _Optional[str] = ..., gaps: _Optional[_Iterable[_Union[RecordedGap, _Mapping]]] = ..., next: _Optional[int] = ..., nodes: _Optional[_Iterable[_Union[RecordedNode, _Mapping]]] = ..., failing_nodes: _Optional[_Iterable[_Union[FailingNode, _Mapping]]] = ...) -> None: ...

class SnapshotChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class VerbQuery(_message.Message):
    __slots__ = ("pod", "node_names")
    POD_FIELD_NUMBER: _ClassVar[int]
    NODE_NAMES_FIELD_NUMBER: _ClassVar[int]
    pod: _struct_pb2.Struct
    node_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, pod: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., node_names: _Optional[_Iterable[str]] = ...) -> None: ...

class FilterAnswer(_message.Message):
    __slots__ = ("node_names", "failed_nodes", "failed_and_unresolvable_nodes")
    class FailedNodesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class FailedAndUnresolvableNodesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NODE_NAMES_FIELD_NUMBER: _ClassVar[int]
    FAILED_NODES_FIELD_NUMBER: _ClassVar[int]
    FAILED_AND_UNRESOLVABLE_NODES_FIELD_NUMBER: _ClassVar[int]
    node_names: _containers.RepeatedScalarFieldContainer[str]
    failed_nodes: _containers.ScalarMap[str, str]
    failed_and_unresolvable_nodes: _containers.ScalarMap[str, str]
    def __init__(self, node_names: _Optional[_Iterable[str]] = ..., failed_nodes: _Optional[_Mapping[str, str]] = ..., failed_and_unresolvable_nodes: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HostPriority(_message.Message):
    __slots__ = ("host", "score")
    HOST_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    host: str
    score: int
    def __init__(self, host: _Optional[str] = ..., score: _Optional[int] = ...) -> None: ...

class PrioritizeAnswer(_message.Message):
    __slots__ = ("priorities",)
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    priorities: _containers.RepeatedCompositeFieldContainer[HostPriority]
    def __init__(self, priorities: _Optional[_Iterable[_Union[HostPriority, _Mapping]]] = ...) -> None: ...

class BindQuery(_message.Message):
    __slots__ = ("pod_name", "pod_namespace", "pod_uid", "node")
    POD_NAME_FIELD_NUMBER: _ClassVar[int]
    POD_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    POD_UID_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    pod_name: str
    pod_namespace: str
    pod_uid: str
    node: str
    def __init__(self, pod_name: _Optional[str] = ..., pod_namespace: _Optional[str] = ..., pod_uid: _Optional[str] = ..., node: _Optional[str] = ...) -> None: ...

class BindAnswer(_message.Message):
    __slots__ = ("error",)
    ERROR_FIELD_NUMBER: _ClassVar[int]
    error: str
    def __init__(self, error: _Optional[str] = ...) -> None: ...

"""The questions, by gRPC method name: what each takes and gives, and its route. A client needs no more than this."""

from typing import NamedTuple

from pydantic import BaseModel

from scheduler.queries import models, past_jobs


class Query(NamedTuple):
    question: type[BaseModel]
    answer: type[models.Answer]
    method: str
    path: str


QUERIES = {
    "Place": Query(models.PlacementQuery, models.PlacementAnswer, "POST", "/v1/placements"),
    "PlaceManifest": Query(models.ManifestQuery, models.PlacementAnswer, "POST", "/v1/placements/manifest"),
    "Explain": Query(models.ExplainQuery, models.Explanation, "GET", "/v1/explain/{namespace}/{name}"),
    "Capacity": Query(models.CapacityQuery, models.CapacityAnswer, "GET", "/v1/capacity"),
    "Drain": Query(models.DrainQuery, models.DrainAnswer, "POST", "/v1/drain"),
    "Defrag": Query(models.DefragQuery, models.DefragAnswer, "POST", "/v1/defrag"),
    "Topology": Query(models.NoQuery, models.TopologyAnswer, "GET", "/v1/topology"),
    "Gangs": Query(models.NoQuery, models.GangsAnswer, "GET", "/v1/gangs"),
    "Queue": Query(models.QueueQuery, models.QueueAnswer, "GET", "/v1/queue"),
    "Quota": Query(models.QuotaQuery, models.QuotaAnswer, "GET", "/v1/quota"),
    "Usage": Query(models.UsageQuery, models.UsageAnswer, "GET", "/v1/usage"),
    "Idle": Query(models.QuotaQuery, models.IdleAnswer, "GET", "/v1/idle"),
    "History": Query(past_jobs.HistoryQuery, past_jobs.HistoryAnswer, "GET", "/v1/history"),
}

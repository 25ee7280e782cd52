"""Deployment. Its ReplicaSets say all that scheduling needs; replica_set.py has how it rolls."""

from scheduler.workloads.controllers.base import Controller, same_as
from scheduler.workloads.controllers.replica_set import ReplicaSet, read_replica_set

DEPLOYMENT = Controller(
    "Deployment", "apps", ("v1",), ReplicaSet, read_replica_set, watched=False, creates=same_as("ReplicaSet")
)

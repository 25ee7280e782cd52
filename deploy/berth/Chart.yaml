apiVersion: v2
name: berth
description: Topology-aware GPU gang scheduling, as a second scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

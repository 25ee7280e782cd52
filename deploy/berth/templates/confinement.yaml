{{- /* The chart's kube-scheduler shares Berth's account, so these leave it all that it writes too. */}}
{{- if not .Values.readOnly }}
{{- $parts := list "pods" "pod-status" "bindings" "volumes" "nodes" "own-objects" }}
{{- if not .Values.settings.preempt_other_schedulers }}{{ $parts = append $parts "deletions" }}{{ end }}
{{- if include "berth.suspends" . }}{{ $parts = concat $parts (list "suspend" "start-time") }}{{ end }}
{{- if include "berth.autoscales" . }}{{ $parts = append $parts "orders" }}{{ end }}
{{- if include "berth.admitsPodGroups" . }}{{ $parts = append $parts "pod-groups" }}{{ end }}
{{- include "berth.confine" (dict "root" . "account" (include "berth.name" .) "parts" $parts "sets" (include "berth.nodeAnnotations" .)) }}
{{- end }}

{{- define "berth.ownPodAnnotation" -}}
key in ["berth.dev/nudge", "berth.dev/plan"] || key.startsWith("record.berth.dev/")
{{- end }}

{{- define "berth.confine.pods" }}
{{- $order := `key in ["autoscaling.x-k8s.io/consume-provisioning-request", "autoscaling.x-k8s.io/provisioning-class-name"]` }}
{{- /* It may hold the pod that replaces an idle one, and can release none. */}}
{{- $hold := `(key == "berth.dev/hold" && key in pair[1] && pair[1][key] == "true")` }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
validations:
  - message: Berth may change only its own gate and annotations on a pod
    expression: >-
      {{ include "berth.sameMetadataButLabelsAnd" (print (include "berth.ownPodAnnotation" .) " || " $order " || " $hold ` || key == "berth.dev/stop-at"`) }}
      && {{ include "berth.sameBut" (list "metadata.?labels" (include "berth.locksNodes" .root | empty | ternary "false" `key == "hami.io/vgpu-node"`)) }}
      && {{ include "berth.sameBut" (list "?spec" `key == "schedulingGates"`) }}
      && oldObject.spec.?schedulingGates.orValue([]).all(gate,
        gate.name == "berth.dev/gang" || object.spec.?schedulingGates.orValue([]).exists(kept, kept.name == gate.name))
{{- end }}

{{- /* A write to the status can change labels, and a pod's address or readiness, and so steer a Service's traffic. */}}
{{- define "berth.confine.pod-status" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]
variables:
  - name: otherConditions
    expression: >-
      [dyn(oldObject), dyn(object)].map(pod,
        pod.?status.?conditions.orValue([]).filter(one, !(one.type in ["PodScheduled", "berth.dev/Placed"])))
validations:
  - message: Berth may change only what a scheduler reports in a pod's status
    expression: >-
      {{ include "berth.sameMetadataBut" (include "berth.ownPodAnnotation" .) }}
      && {{ include "berth.sameBut" (list "?status" `key in ["conditions", "nominatedNodeName"] || key.contains("ResourceClaimStatus")`) }}
      && variables.otherConditions.all(side, side.all(one, variables.otherConditions.all(other, one in other)))
{{- end }}

{{- /* The API server copies a binding's annotations to the pod, and may itself add the node's topology as labels. */}}
{{- define "berth.confine.bindings" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}]
validations:
  - message: Berth may bind a pod only with its own annotations and HAMi's
    expression: >-
      object.metadata.?labels.orValue({}).all(key, key.startsWith("topology."))
      && object.metadata.?annotations.orValue({}).all(key, {{ include "berth.ownPodAnnotation" . }} || key.startsWith("hami.io/"))
{{- end }}

{{- define "berth.confine.deletions" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}]
validations:
  - message: Berth may delete only pods that name one of its schedulers
    expression: 'oldObject.spec.schedulerName in {{ include "berth.servedNames" .root }}'
{{- end }}

{{- /* kube-scheduler also completes a claimRef that names the claim and lacks its UID. */}}
{{- define "berth.confine.volumes" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [persistentvolumes, persistentvolumeclaims]}
variables:
  - {name: before, expression: "dyn(oldObject).spec.?claimRef.orValue({})"}
  - {name: after, expression: "dyn(object).spec.?claimRef.orValue({})"}
validations:
  - message: Berth may only reserve a free volume for a claim, and select a claim's node
    expression: >-
      {{ include "berth.sameMetadataBut" `key in ["pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node"]` }}
      && {{ include "berth.sameBut" (list "?spec" `key == "claimRef"`) }}
      && variables.before.all(key, !(key in ["namespace", "name", "uid"])
        || (key in variables.after && variables.before[key] == variables.after[key]))
{{- end }}

{{- /* kube-scheduler's role reaches the Lease of the cluster's own, and a Secret of another type would be given a token. */}}
{{- define "berth.confine.own-objects" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps, secrets]}
    - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
validations:
  - message: Berth may write only its own Lease, usage record and signing key
    expression: >-
      request.namespace == {{ quote .root.Release.Namespace }} && {
        "leases": object.metadata.name == "{{ .account }}",
        "configmaps": object.metadata.name == "{{ .account }}-usage" || object.metadata.name.startsWith("{{ .account }}-usage-damaged-"),
        "secrets": object.metadata.name == "{{ .account }}-record-key" && dyn(object).?type.orValue("") == "Opaque"
      }[request.resource.resource]
{{- end }}

{{- define "berth.confine.pod-groups" }}
matchConstraints:
  resourceRules: [{apiGroups: [scheduling.volcano.sh], apiVersions: ["*"], operations: [UPDATE], resources: [podgroups]}]
validations:
  - message: Berth may only move a PodGroup to the phase Inqueue
    expression: >-
      {{ include "berth.sameMetadataBut" "false" }}
      && {{ include "berth.sameBut" (list "?spec" "false") }}
      && {{ include "berth.sameBut" (list "?status" `(key == "phase" && key in pair[1] && pair[1][key] == "Inqueue")`) }}
{{- end }}

{{- define "berth.confine.orders" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [podtemplates]}
    - {apiGroups: [autoscaling.x-k8s.io], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [provisioningrequests]}
validations:
  - message: Berth may make and delete only requests and templates whose names begin with berth-
    expression: >-
      (request.operation == "DELETE" ? dyn(oldObject) : dyn(object)).metadata.name.startsWith("berth-")
{{- end }}

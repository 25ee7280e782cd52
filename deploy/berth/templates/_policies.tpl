{{/* A ValidatingAdmissionPolicy and its binding, from `name` and `spec` as text; `meta` and `binding` add fields. */}}
{{- define "berth.policy" }}
{{- $meta := merge (dict "name" .name) (.meta | default dict) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $meta }}
spec:
  {{- .spec | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson $meta }}
spec: {{ merge (dict "policyName" .name "validationActions" (list "Deny")) (.binding | default dict) | toJson }}
{{- end }}

{{/*
RBAC cannot narrow a right to some fields or to a pattern of names. These policies can, and each matches one user.
It takes the chart as `root`, an `account`, and `parts`: each names a template berth.confine.PART.
*/}}
{{- define "berth.confine" }}
{{- range $part := .parts }}
{{- $user := printf "system:serviceaccount:%s:%s" $.root.Release.Namespace $.account }}
{{- $only := printf "matchConditions: [{name: account, expression: 'request.userInfo.username == %q'}]" $user }}
{{- $name := printf "%s-%s-%s" $.root.Release.Namespace $.account $part }}
{{- include "berth.policy" (dict "name" $name "meta" $.meta "spec" (print $only (include (print "berth.confine." $part) $))) }}
{{- end }}
{{- end }}

{{/* CEL: the map at a path is as it was, but for the keys that meet a condition. It takes the two in a list. */}}
{{- define "berth.sameBut" -}}
{{- $before := printf "dyn(oldObject).%s.orValue({})" (first .) }}
{{- $after := printf "dyn(object).%s.orValue({})" (first .) -}}
[[{{ $before }}, {{ $after }}]].all(pair, pair.all(side, side.all(key,
{{- "" }} {{ last . }} || (key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key]))))
{{- end }}

{{/* CEL: so is the metadata that a write can change, but for the annotations whose key meets a condition. */}}
{{- define "berth.sameMetadataBut" -}}
object.metadata.?labels == oldObject.metadata.?labels && {{ include "berth.sameMetadataButLabelsAnd" . }}
{{- end }}

{{- define "berth.sameMetadataButLabelsAnd" -}}
{{- range list "finalizers" "ownerReferences" }}object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} && {{ end }}
{{- include "berth.sameBut" (list "metadata.?annotations" .) }}
{{- end }}

{{/* What both Berth and its uninstall hook may do. */}}

{{- define "berth.confine.suspend" }}
matchConstraints:
  resourceRules:
    {{- range $group, $resources := include "berth.suspendable" . | fromYaml }}
    - {apiGroups: [{{ $group }}], apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson $resources }}}
    {{- end }}
validations:
  - message: Berth may change only the suspend field and the annotation berth.dev/suspension
    expression: >-
      {{ include "berth.sameMetadataBut" `key == "berth.dev/suspension"` }}
      && {{ include "berth.sameBut" (list "?spec" `key in ["suspend", "runPolicy"]`) }}
      && {{ include "berth.sameBut" (list "?spec.?runPolicy" `key == "suspend"`) }}
{{- end }}

{{- define "berth.confine.start-time" }}
matchConstraints:
  resourceRules: [{apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs/status]}]
validations:
  - message: Berth may only remove startTime from a Job's status
    expression: >-
      {{ include "berth.sameMetadataBut" "false" }}
      && {{ include "berth.sameBut" (list "?status" `(key == "startTime" && !(key in pair[1]))`) }}
{{- end }}

{{/* It may set the annotations in `sets`, and take a mark against scale-down away only if its record lists it. */}}
{{- define "berth.confine.nodes" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
variables:
  - {name: marks, expression: '{{ include "berth.marks" . }}'}
  - {name: record, expression: 'oldObject.metadata.?annotations[?"berth.dev/protected"].orValue("")'}
validations:
  - message: Berth may change only the annotations that it sets itself
    expression: >-
      object.?spec == oldObject.?spec
      && {{ include "berth.sameMetadataBut" (printf `(key in variables.marks && !(key in pair[1]) ? key == "berth.dev/protected" || variables.record.contains(key) : key in %s)` (.sets | default "[]")) }}
{{- end }}

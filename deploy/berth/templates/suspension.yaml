{{- if include "berth.suspends" . }}
{{- $name := include "berth.name" . }}
{{- $global := printf "%s-%s-suspend" .Release.Namespace $name }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}}
rules:
  {{- include "berth.rightsToSuspend" . | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}

{{- define "berth.suspendable" }}
batch: [jobs]
jobset.x-k8s.io: [jobsets]
kubeflow.org: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
trainer.kubeflow.org: [trainjobs]
ray.io: [rayclusters, rayjobs]
{{- end }}

{{- define "berth.rightsToSuspend" }}
{{- range $group, $resources := include "berth.suspendable" . | fromYaml }}
- {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [patch]}
{{- end }}
- {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
{{- end }}

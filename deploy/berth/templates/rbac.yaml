{{- $name := include "berth.name" . }}
{{- $mode := include "berth.mode" . }}
{{- $role := printf "%s-%s" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io, kai.scheduler], resources: [topologies], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets, replicasets], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [list, watch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list, watch]}
  - {apiGroups: [grove.io], resources: [clustertopologybindings], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs, trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list, watch]}
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.run.ai, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - {apiGroups: [scheduling.k8s.io], resources: [compositepodgroups, priorityclasses, workloads], verbs: [list, watch]}
  {{- if ne $mode "read-only" }}
  # get: to learn whether a bind whose reply was lost took effect. patch: to lift the gate. delete: to roll back.
  - {apiGroups: [""], resources: [pods], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  {{- if (include "berth.settings" . | fromYaml).direct_scheduler_names }}
  # For the volumes of pods that no kube-scheduler sees.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  {{- end }}
  {{- if include "berth.autoscales" . }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, delete]}
  {{- end }}
  {{- if include "berth.admitsPodGroups" . }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  {{- end }}
  {{- if include "berth.locksNodes" . }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
  # With no pools too, to clear the marks of those that were removed.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  # For berth doctor.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], verbs: [list]}
  {{- end }}
{{- $bound := dict $role $role }}
{{- if eq $mode "scheduler" }}
{{- $_ := set $bound (printf "%s-kube-scheduler" $role) "system:kube-scheduler" }}
{{- $_ := set $bound (printf "%s-volume-scheduler" $role) "system:volume-scheduler" }}
{{- end }}
{{- if ne $mode "read-only" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
rules:
  # Berth makes these itself, so no upgrade, rollback or sync can empty them. A policy holds it to their names.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-record-key], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-usage], verbs: [get, update]}
  {{- if has $mode (list "scheduler" "direct") }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
{{- range $binding, $target := $bound }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $target | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}

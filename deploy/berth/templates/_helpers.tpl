{{- define "berth.name" -}}
{{ contains "berth" .Release.Name | ternary .Release.Name (printf "%s-berth" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "berth.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "berth.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* scheduler, extender, direct or read-only. */}}
{{- define "berth.mode" -}}
{{- if .Values.readOnly }}read-only
{{- else if .Values.directOnly }}direct
{{- else }}{{ .Values.kubeScheduler.enabled | ternary "scheduler" "extender" }}
{{- end }}
{{- end }}

{{/* Not empty if Berth suspends the jobs that it stops. */}}
{{- define "berth.suspends" -}}
{{ if and (not .Values.readOnly) (dig "suspend_jobs" true .Values.settings) }}yes{{ end }}
{{- end }}

{{- define "berth.autoscales" -}}
{{ if and (not .Values.readOnly) (dig "autoscaling" "pools" dict .Values.settings) }}yes{{ end }}
{{- end }}

{{- define "berth.locksNodes" -}}
{{ if and (not .Values.readOnly) (dig "hami" "enabled" false .Values.AsMap) }}yes{{ end }}
{{- end }}

{{/* Not empty if Berth serves in the place of Volcano's scheduler. */}}
{{- define "berth.admitsPodGroups" -}}
{{ if and (not .Values.readOnly) (has "volcano" (include "berth.servedNames" . | fromJsonArray)) }}yes{{ end }}
{{- end }}

{{/* Node annotations against scale-down, with Berth's record of them, as JSON. */}}
{{- define "berth.marks" -}}
["berth.dev/protected", "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
{{- end }}

{{/* As JSON. The first stands for this release in what Berth writes. */}}
{{- define "berth.servedNames" -}}
{{- $settings := include "berth.settings" . | fromYaml }}
{{- concat $settings.scheduler_names $settings.direct_scheduler_names | uniq | toJson }}
{{- end }}

{{- define "berth.ownsToken" -}}
{{ if not (or .Values.auth.allowAnonymous .Values.auth.existingSecret) }}yes{{ end }}
{{- end }}

{{/* Not empty if the chart is rendered with no cluster to ask, as by Argo CD. It could not keep a token that it made. */}}
{{- define "berth.leavesTokenToBerth" -}}
{{ if and (include "berth.ownsToken" .) (not (lookup "v1" "Namespace" "" "kube-system")) }}yes{{ end }}
{{- end }}

{{/* Those that Berth may set, as JSON. */}}
{{- define "berth.nodeAnnotations" -}}
{{- $keys := list }}
{{- if include "berth.autoscales" . }}
{{- $keys = include "berth.marks" . | fromJsonArray }}
{{- end }}
{{- if include "berth.locksNodes" . }}
{{- $keys = append $keys "hami.io/mutex.lock" }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{/* Not empty if history is kept in PostgreSQL. */}}
{{- define "berth.historyIsRemote" -}}
{{ if or (dig "history" "databaseSecret" "" .Values.AsMap) (hasPrefix "postgres" (dig "history" "database" "" .Values.settings)) }}yes{{ end }}
{{- end }}

{{/*
Not empty if the recorder runs. A claim that nothing can fill would fail an upgrade that waits, and a volume that goes
with the pod would lose the history. With no cluster to ask, as under Argo CD, a default storage class is assumed.
*/}}
{{- define "berth.keepsHistory" -}}
{{- $history := .Values.history | default dict }}
{{- $enabled := dig "enabled" "auto" $history | toString }}
{{- $storage := or (include "berth.historyIsRemote" .) $history.storageClass $history.existingClaim }}
{{- if and (eq $enabled "auto") (not $storage) }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "%s-history" (include "berth.name" .)) }}
{{- $storage = or $claim (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $storage = or $storage (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" . | eq "true") }}
{{- end }}
{{- end }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $storage) }}yes{{ end }}
{{- end }}

{{- define "berth.recorderSelector" -}}
app.kubernetes.io/name: berth-recorder
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.settings" -}}
{{- $mode := include "berth.mode" . }}
{{- $own := dict "security" (dict) }}
{{- $_ := set $own "hami" (or .Values.readOnly (dig "hami" "enabled" false .Values.AsMap)) }}
{{- $names := .Values.settings.scheduler_names | default (list (eq $mode "extender" | ternary "default-scheduler" "berth")) }}
{{- /* Releases with names of their own must not both bind the pods of berth-direct. */}}
{{- $direct := printf "%s-direct" (first $names | replace "default-scheduler" "berth") | list }}
{{- $direct = dig "direct_scheduler_names" $direct .Values.settings }}
{{- if eq $mode "direct" }}
{{- $_ := set $own "scheduler_names" list }}
{{- $_ := set $own "direct_scheduler_names" (concat $direct .Values.extraSchedulerNames | uniq) }}
{{- else }}
{{- $_ := set $own "scheduler_names" (concat $names .Values.extraSchedulerNames | uniq) }}
{{- $_ := set $own "direct_scheduler_names" $direct }}
{{- end }}
{{- if .Values.auth.allowAnonymous }}
{{- $_ := set $own.security "allow_anonymous_queries" true }}
{{- else }}
{{- $_ := set $own.security "token_file" "/etc/berth/token/token" }}
{{- end }}
{{- if .Values.tls.secretName }}
{{- $_ := merge $own.security (dict "tls_cert_file" "/etc/berth/tls/tls.crt" "tls_key_file" "/etc/berth/tls/tls.key") }}
{{- end }}
{{- if include "berth.keepsHistory" . }}
{{- $scheme := empty .Values.tls.secretName | ternary "http" "https" }}
{{- $_ := set $own "history" (dict "recorder" (printf "%s://%s-recorder.%s.svc:8080" $scheme (include "berth.name" .) .Release.Namespace)) }}
{{- end }}
{{- if ne $mode "read-only" }}
{{- $_ := set $own "usage" (dict "config_map" (printf "%s/%s-usage" .Release.Namespace (include "berth.name" .))) }}
{{- $_ := set $own "record_key_secret" (printf "%s/%s-record-key" .Release.Namespace (include "berth.name" .)) }}
{{- end }}
{{- if eq $mode "scheduler" }}
{{- $_ := set $own "own_kube_scheduler" true }}
{{- $_ := set $own "leader" (dict "lease" (printf "%s/%s" .Release.Namespace (include "berth.name" .))) }}
{{- else if eq $mode "direct" }}
{{- $_ := set $own "leader" (dict "elect" true "lease" (printf "%s/%s" .Release.Namespace (include "berth.name" .))) }}
{{- else if eq $mode "extender" }}
{{- $_ := required "kubeScheduler.enabled=false needs tls.secretName, for mutual TLS" .Values.tls.secretName }}
{{- $_ := merge $own.security (dict "extender_host" "::" "extender_client_ca_file" "/etc/berth/tls/ca.crt") }}
{{- end }}
{{- mergeOverwrite (deepCopy .Values.settings) $own | toYaml }}
{{- end }}

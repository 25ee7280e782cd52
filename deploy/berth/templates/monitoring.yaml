{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 30s
      honorLabels: true  # Keeps the tenant's namespace on berth_gpu_seconds_total.
      {{- if not .Values.auth.allowAnonymous }}
      # Without the token, no series names a namespace.
      authorization:
        credentials: {name: {{ .Values.auth.existingSecret | default (include "berth.name" .) | quote }}, key: token}
      {{- end }}
      {{- if .Values.tls.secretName }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {grafana_dashboard: "1"}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}

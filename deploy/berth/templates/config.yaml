apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
data:
  {{- merge (dict "settings.yaml" (include "berth.settings" .)) .Values.matrices | toYaml | nindent 2 }}
{{- if not (or .Values.auth.allowAnonymous .Values.auth.existingSecret) }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "berth.name" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}

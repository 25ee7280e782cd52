apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
data:
  {{- merge (dict "settings.yaml" (include "berth.settings" .)) .Values.matrices | toYaml | nindent 2 }}

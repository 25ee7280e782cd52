{{- $extender := eq (include "berth.mode" .) "extender" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  labels:
    {{- include "berth.selector" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 9090, targetPort: grpc}
    {{- if $extender }}
    - {name: extender, port: 8888, targetPort: extender}
    {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ .Values.networkPolicy.from | default (list (dict "podSelector" (dict))) | toJson }}
      ports: [{port: 8080}, {port: 9090}]
    # A standby passes its questions to the leader.
    - from:
        - podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
      ports: [{port: 8080}]
    {{- if $extender }}
    - from: {{ toJson .Values.networkPolicy.extenderFrom }}
      ports: [{port: 8888}]
    {{- end }}
{{- end }}

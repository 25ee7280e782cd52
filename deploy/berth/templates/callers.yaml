{{- if dig "security" "kubernetes_tokens" true .Values.settings }}
{{- $role := printf "%s-%s-callers" .Release.Namespace (include "berth.name" .) }}
# To learn whose a caller's token is, and what they may list. A review stores nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ include "berth.name" . }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}

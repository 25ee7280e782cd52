{{- if include "berth.ownsToken" . }}
{{- $name := include "berth.name" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
{{- if not (include "berth.leavesTokenToBerth" .) }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-token, namespace: {{ .Release.Namespace | quote }}}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-token, namespace: {{ .Release.Namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-token}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
{{- end }}

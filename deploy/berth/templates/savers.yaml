{{- /* A team binds this role to its account berth-saver, so that its jobs can say that they have saved. */}}
{{- if not .Values.readOnly }}
{{- $name := printf "%s-%s-saver" .Release.Namespace (include "berth.name" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules: [{apiGroups: [""], resources: [pods], verbs: [patch]}]
{{- include "berth.policy" (dict "name" $name "spec" (include "berth.savers" .)) }}
{{- end }}

{{- /* RBAC cannot narrow the right to one pod and one annotation. The account's token names the pod that it was made for. */}}
{{- define "berth.savers" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
matchConditions:
  - name: account
    expression: 'request.userInfo.username.startsWith("system:serviceaccount:") && request.userInfo.username.endsWith(":berth-saver")'
validations:
  - message: this account may only set berth.dev/last-checkpoint, on the pod that it runs in
    reason: Forbidden
    expression: >-
      oldObject.metadata.uid in request.userInfo.?extra[?"authentication.kubernetes.io/pod-uid"].orValue([])
      && {{ include "berth.sameMetadataBut" `key == "berth.dev/last-checkpoint"` }}
      && {{ include "berth.sameBut" (list "?spec" "false") }}
{{- end }}

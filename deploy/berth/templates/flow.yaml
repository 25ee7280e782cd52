{{- if not .Values.readOnly }}
{{- $name := printf "%s-%s" .Release.Namespace (include "berth.name" .) }}
{{- $subject := dict "kind" "ServiceAccount" "serviceAccount" (dict "name" (include "berth.name" .) "namespace" .Release.Namespace) }}
# Otherwise the Lease's renewals queue behind Berth's own binds, in the one flow that a service account gets.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-lease
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{{ toJson $subject }}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["*"]}
---
# The level that the cluster's own scheduler has.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{{ toJson $subject }}]
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}

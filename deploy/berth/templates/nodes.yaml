{{- with $keys := include "berth.nodeAnnotations" . | fromJsonArray }}
{{- $name := include "berth.name" $ }}
{{- $global := printf "%s-%s-nodes" $.Release.Namespace $name }}
# RBAC cannot narrow "patch nodes", which would let Berth relabel or untaint any. This can, and it matches no other user.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $global }}}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
    - name: berth
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ $name }}"
  variables:
    - name: pair
      expression: "[oldObject.metadata.?annotations.orValue({}), object.metadata.?annotations.orValue({})]"
  validations:
    - message: Berth may change only the annotations {{ join ", " $keys }}
      expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.pair.all(side, side.all(key, key in {{ toJson $keys }}
          || (key in variables.pair[0] && key in variables.pair[1] && variables.pair[0][key] == variables.pair[1][key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $global }}}
spec: {policyName: {{ $global }}, validationActions: [Deny]}
{{- end }}

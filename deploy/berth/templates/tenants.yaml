{{- $global := printf "%s-%s" .Release.Namespace (include "berth.name" .) }}
{{- if not .Values.readOnly }}
{{- include "berth.policy" (dict "name" (print $global "-records") "spec" (include "berth.records" .)) }}
{{- end }}
{{- if dig "gpuPolicy" "enabled" false .Values.AsMap }}
{{- if .Values.readOnly }}{{ fail "a read-only install schedules nothing, so gpuPolicy would keep every GPU pod from starting" }}{{ end }}
{{- /* berth doctor finds it by this label. */}}
{{- $meta := dict "labels" (dict "app.kubernetes.io/name" "berth" "app.kubernetes.io/component" "gpu-policy") }}
{{- $binding := dict "matchResources" (dict "namespaceSelector" (.Values.gpuPolicy.namespaceSelector | default dict)) }}
{{- include "berth.policy" (dict "name" (print $global "-gpu-pods") "meta" $meta "binding" $binding "spec" (include "berth.gpuPods" .)) }}
{{- end }}

{{- /*
A pod may be created with any of these, since operators copy annotations, and its bind overwrites them.
Whoever may patch nodes is trusted: that is Berth, HAMi's device plugin and the cluster's administrators.
*/}}
{{- define "berth.records" }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
matchConditions:
  - name: bound-by-berth
    expression: 'has(oldObject.spec.nodeName) && oldObject.spec.schedulerName in {{ include "berth.servedNames" . }}'
variables:
  - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  - name: changed
    expression: >-
      ["record.berth.dev/binding", "berth.dev/plan", "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate",
       "hami.io/vgpu-node", "hami.io/bind-phase"].filter(key,
        key in variables.before && !(key in variables.after && variables.after[key] == variables.before[key]))
validations:
  - expression: size(variables.changed) == 0 || authorizer.group("").resource("nodes").check("patch").allowed()
    messageExpression: '"the annotation " + variables.changed[0] + " records how this pod was placed, and must stay as it is"'
    reason: Forbidden
{{- end }}

{{- define "berth.gpuPods" }}
{{- $policy := .Values.gpuPolicy }}
{{- $names := include "berth.servedNames" . }}
{{- /* An upgrade with --reuse-values brings none of the defaults in values.yaml. */}}
{{- $exempt := prepend (dig "exemptNamespaces" (list "gpu-operator") $policy) "kube-system" | uniq }}
{{- $claims := dig "claims" true $policy }}
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE{{ if $policy.poolTaint }}, UPDATE{{ end }}], resources: [pods]}]
  # The API server sets this label, and nobody can change it.
  namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}]}
matchConditions:
  - name: new-or-given-tolerations
    expression: >-
      request.operation == "CREATE" || (!has(object.spec.nodeName) && object.spec.?tolerations != oldObject.spec.?tolerations)
variables:
  - {name: schedulers, expression: '{{ $names }}'}
  # The API server takes an extended resource only with a limit.
  - name: asksForAccelerator
    expression: >-
      (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
        container.?resources.?limits.orValue({}).exists(name, string(dyn(container).resources.limits[name]) != "0"
          && (name in {{ $policy.extraResources | default list | toJson }}
            || name.matches(r"^(nvidia\.com/(gpu|mig-).*|amd\.com/(gpu|[a-z]px_nps\d)|habana\.ai/gaudi|aws\.amazon\.com/neuron.*|google\.com/tpu)$")
            {{- if $claims }}
            || name.startsWith("deviceclass.resource.kubernetes.io/")
            {{- end }})))
      {{- if $claims }}
      || size(object.spec.?resourceClaims.orValue([])) > 0
      {{- end }}
  - name: reachesPool
    {{- with $policy.poolTaint }}
    expression: >-
      has(object.spec.nodeName) || object.spec.?tolerations.orValue([]).exists(one, one.?key.orValue("") in ["", {{ quote . }}])
    {{- else }}
    expression: "false"
    {{- end }}
  - {name: namesBerth, expression: object.spec.schedulerName in variables.schedulers}
  # As an extender Berth serves the default scheduler, and so every ordinary pod.
  - name: isHeld
    expression: >-
      variables.asksForAccelerator || variables.reachesPool || (variables.namesBerth && object.spec.schedulerName != "default-scheduler")
validations:
  - expression: "!variables.isHeld || variables.namesBerth"
    message: "a pod that can use GPUs or their nodes must be scheduled by Berth; set schedulerName: {{ first (fromJsonArray $names) }}"
    reason: Forbidden
  - expression: "!variables.isHeld || !has(object.spec.nodeName)"
    message: "nodeName would take this pod past Berth; select the node by the label kubernetes.io/hostname"
    reason: Forbidden
  - expression: "!variables.isHeld || object.spec.?priority.orValue(0) < 2000000000"
    message: "the system's priorities are not for Berth's pods; give another priorityClassName"
    reason: Forbidden
{{- end }}

{{- if .Values.agent.enabled }}
{{- if .Values.readOnly }}{{ fail "the agent writes to nodes, so it cannot be part of a read-only install" }}{{ end }}
{{- $name := printf "%s-agent" (include "berth.name" .) }}
{{- $namespace := .Values.agent.namespace | default .Release.Namespace }}
{{- $global := printf "%s-%s" $namespace $name }}
{{- $driver := .Values.agent.driver | default "runtime" }}
{{- $selector := .Values.agent.nodeSelector | default dict }}
{{- if eq $driver "gke" }}
{{- $selector = merge (omit $selector "nvidia.com/gpu.present") (dict "cloud.google.com/gke-gpu" "true") }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ $namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}]
---
# RBAC cannot narrow "patch nodes". This can, inside the API server, and it matches no other user.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $global }}}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:{{ $namespace }}:{{ $name }}"
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: the agent may change only the annotation berth.dev/devices
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.before.all(key, key == "berth.dev/devices" || key in variables.after)
        && variables.after.all(key, key == "berth.dev/devices" || (key in variables.before && variables.before[key] == variables.after[key]))
    - message: the agent may change only its own node
      expression: >-
        object.metadata.name in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([object.metadata.name])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $global }}}
spec: {policyName: {{ $global }}, validationActions: [Deny]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ $name }}, namespace: {{ $namespace | quote }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-agent, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-agent, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
      {{- if eq $driver "nri" }}
      annotations: {nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with and (eq $driver "runtime") .Values.agent.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $selector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          {{- include "berth.image" . | nindent 10 }}
          args: [agent{{ if eq $driver "gke" }}, --nvidia-smi=/usr/local/nvidia/bin/nvidia-smi{{ end }}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if eq $driver "runtime" }}
            # NVIDIA's runtime then provides nvidia-smi and shows it every GPU, without allocating any.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- else if eq $driver "gke" }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsUser: 0  # The kubelet's socket belongs to root.
            {{- if eq $driver "gke" }}
            privileged: true  # Nothing else there opens /dev/nvidia* to a pod that takes no GPU.
            readOnlyRootFilesystem: true
            {{- else }}
            seccompProfile: {type: RuntimeDefault}
            {{- include "berth.confined" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if eq $driver "gke" }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
      volumes:
        - {name: pod-resources, hostPath: {path: {{ .Values.agent.podResourcesPath | quote }}, type: Directory}}
        {{- if eq $driver "gke" }}
        - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}}
        {{- end }}
{{- end }}

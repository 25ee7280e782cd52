{{- if include "berth.suspends" . }}
{{- $name := include "berth.name" . }}
{{- $global := printf "%s-%s-suspend" .Release.Namespace $name }}
{{- $hook := printf "%s-resume" $name }}
{{- $kinds := dict
  "batch" (list "jobs")
  "jobset.x-k8s.io" (list "jobsets")
  "kubeflow.org" (list "jaxjobs" "mpijobs" "paddlejobs" "pytorchjobs" "tfjobs" "xgboostjobs")
  "trainer.kubeflow.org" (list "trainjobs")
  "ray.io" (list "rayclusters" "rayjobs") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}}
rules:
  {{- range $group, $resources := $kinds }}
  - {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [patch]}
  {{- end }}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
# RBAC cannot narrow "patch jobs", which would let Berth run any pod as anyone. This can, and it matches no other user.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $global }}}
spec:
  matchConstraints:
    resourceRules:
      {{- range $group, $resources := $kinds }}
      - {apiGroups: [{{ $group }}], apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson $resources }}}
      {{- end }}
  matchConditions:
    - name: berth
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: pairs
      expression: >-
        [[dyn(oldObject.spec), dyn(object.spec)],
         [dyn(oldObject.spec).?runPolicy.orValue({}), dyn(object.spec).?runPolicy.orValue({})],
         [dyn(oldObject.metadata).?annotations.orValue({}), dyn(object.metadata).?annotations.orValue({})]]
  validations:
    - message: Berth may change only the suspend field and the annotation berth.dev/suspension
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && variables.pairs.all(pair, pair.all(side, side.all(key,
          key in ["suspend", "runPolicy", "berth.dev/suspension"]
          || (key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $global }}}
spec: {policyName: {{ $global }}, validationActions: [Deny]}

{{- /* After the uninstall and not before it, when Berth could still suspend another job. So it needs rights of its own. */}}
{{- $annotations := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $hook }}, namespace: {{ .Release.Namespace | quote }}, annotations: {{ toJson $annotations }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}-hook, annotations: {{ toJson $annotations }}}
rules:
  {{- range $group, $resources := $kinds }}
  - {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [list, patch]}
  {{- end }}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}-hook, annotations: {{ toJson $annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}-hook}
subjects: [{kind: ServiceAccount, name: {{ $hook }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $hook }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $annotations | toJson }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240  # Within Helm's own timeout, so that the hook's rights are removed if it fails.
  template:
    spec:
      serviceAccountName: {{ $hook }}
      restartPolicy: Never
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: resume
          {{- include "berth.image" . | nindent 10 }}
          {{- $settings := include "berth.settings" . | fromYaml }}
          args: [resume-all, --scheduler={{ concat $settings.scheduler_names $settings.direct_scheduler_names | first }}]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
{{- end }}

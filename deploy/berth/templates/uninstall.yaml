{{- /* After the uninstall and not before it, when Berth could still suspend another job. So it needs rights of its own. */}}
{{- if not .Values.readOnly }}
{{- $hook := printf "%s-resume" (include "berth.name" .) }}
{{- $global := printf "%s-%s" .Release.Namespace $hook }}
{{- $annotations := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $hook }}, namespace: {{ .Release.Namespace | quote }}, annotations: {{ toJson $annotations }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $global }}, annotations: {{ toJson $annotations }}}
rules:
  {{- include "berth.rightsToSuspend" . | indent 2 }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [cronjobs, jobs], verbs: [list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [grove.io], resources: [podcliquesets], verbs: [list]}
  - {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs, trainingruntimes, clustertrainingruntimes], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayclusters, raycronjobs, rayjobs, rayservices], verbs: [list]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $global }}, annotations: {{ toJson $annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ $hook }}, namespace: {{ .Release.Namespace | quote }}}]
{{- $first := dict "annotations" (merge (dict "helm.sh/hook-weight" "-1") $annotations) }}
{{- include "berth.confine" (dict "root" . "account" $hook "parts" (list "suspend" "start-time" "nodes") "meta" $first) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $hook }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation  # It stays, so that its log can be read.
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240  # Within Helm's own timeout, so that the hook's rights are removed if it fails.
  ttlSecondsAfterFinished: 604800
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
          args:
            - resume-all
            - --leave
            {{- range include "berth.servedNames" . | fromJsonArray }}
            - {{ printf "--scheduler=%s" . | quote }}
            {{- end }}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
{{- end }}

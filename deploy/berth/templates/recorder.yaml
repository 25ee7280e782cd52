{{- if include "berth.keepsHistory" . }}
{{- $berth := include "berth.name" . }}
{{- $name := printf "%s-recorder" $berth }}
{{- $role := printf "%s-%s" .Release.Namespace $name }}
{{- $meta := dict "name" $name "namespace" .Release.Namespace }}
{{- /* An upgrade with --reuse-values brings none of the defaults in values.yaml. */}}
{{- $history := .Values.history | default dict }}
{{- $local := not (include "berth.historyIsRemote" .) }}
{{- $claim := $history.existingClaim | default (printf "%s-history" $berth) }}
{{- $scheme := empty .Values.tls.secretName | ternary "HTTP" "HTTPS" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $meta }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [grove.io], resources: [podcliquesets], verbs: [list, watch]}
  - {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [list, watch]}
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.run.ai, scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- if and $local (not $history.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  namespace: {{ .Release.Namespace | quote }}
  # The history outlasts an uninstall.
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Delete=false,Prune=false"}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $history.size | default "10Gi" | quote }}}}
  {{- with $history.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $meta }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "berth.recorderSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.recorderSelector" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "berth.settings" . | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recorder
          {{- include "berth.image" . | nindent 10 }}
          args:
            - record
            - "--host=::"
            - --port=8080
            - --config=/etc/berth/config/settings.yaml
            {{- if $local }}
            - --database=/var/lib/berth/history.db
            {{- end }}
          {{- with $history.databaseSecret }}
          env:
            - {name: BERTH_HISTORY__DATABASE, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ $history.resources | default (dict "requests" (dict "cpu" "100m" "memory" "384Mi")) | toJson }}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $local }}
            - {name: history, mountPath: /var/lib/berth}
            {{- end }}
            {{- if not .Values.auth.allowAnonymous }}
            - {name: token, mountPath: /etc/berth/token, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- end }}
            {{- if .Values.prometheusLoginSecret }}
            - {name: prometheus, mountPath: /etc/berth/prometheus, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $berth }}}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
        {{- if $local }}
        - {name: history, persistentVolumeClaim: {claimName: {{ quote $claim }}}}
        {{- end }}
        {{- if not .Values.auth.allowAnonymous }}
        - {name: token, secret: {secretName: {{ .Values.auth.existingSecret | default $berth | quote }}}}
        {{- end }}
        {{- if .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ .Values.tls.secretName | quote }}}}
        {{- end }}
        {{- with .Values.prometheusLoginSecret }}
        {{- /* Scheduling does not wait for it. */}}
        - {name: prometheus, secret: {secretName: {{ quote . }}, optional: true}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $meta | nindent 2 }}
  labels:
    {{- include "berth.recorderSelector" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "berth.recorderSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $meta }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.recorderSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Berth's replicas, and whoever scrapes them.
    - from: {{ append .Values.networkPolicy.from (dict "podSelector" (dict)) | toJson }}
      ports: [{port: 8080}]
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $meta | nindent 2 }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels:
      {{- include "berth.recorderSelector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 30s
      {{- if .Values.tls.secretName }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- end }}
{{- end }}
{{- end }}

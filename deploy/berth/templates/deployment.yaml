{{- $name := include "berth.name" . }}
{{- $mode := include "berth.mode" . }}
{{- $scheme := empty .Values.tls.secretName | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  {{- if eq $mode "extender" }}
  # Behind a Service, the members of one gang must all reach the same process.
  replicas: 1
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- else }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.selector" . | nindent 8 }}
      annotations:
        {{- /* Berth takes these up while it runs, so a change to them restarts nothing. */}}
        {{- $fixed := omit (include "berth.settings" . | fromYaml) "queues" "bookings" "fair_share" "urgent_priority" "prices" }}
        checksum/settings: {{ print (toYaml $fixed) (toYaml .Values.matrices) | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if eq $mode "scheduler" }}
      initContainers:
        - name: scheduler-config
          {{- include "berth.image" . | nindent 10 }}
          args: [scheduler-config, --config=/etc/berth/config/settings.yaml, --output=/etc/kube-scheduler/config.yaml]
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: kube-scheduler, mountPath: /etc/kube-scheduler}
      {{- end }}
      containers:
        - name: berth
          {{- include "berth.image" . | nindent 10 }}
          args:
            - serve
            - "--host=::"
            - --config=/etc/berth/config/settings.yaml
            {{- if .Values.readOnly }}
            - --read-only
            {{- end }}
            {{- if include "berth.leavesTokenToBerth" . }}
            - --token-secret={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 9090}
            {{- if eq $mode "extender" }}
            - {name: extender, containerPort: 8888}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 120  # A kubelet may take 90 s to show a token that Berth has just made.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not .Values.auth.allowAnonymous }}
            - {name: token, mountPath: /etc/berth/token, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            {{- end }}
            {{- if .Values.prometheusLoginSecret }}
            - {name: prometheus, mountPath: /etc/berth/prometheus, readOnly: true}
            {{- end }}
        {{- if eq $mode "scheduler" }}
        - name: kube-scheduler
          {{- /* Managed clusters add a suffix that the stock image does not have, and Argo CD may give no patch. */}}
          {{- $cluster := semver .Capabilities.KubeVersion.Version }}
          {{- $tag := .Values.kubeScheduler.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) }}
          image: {{ printf "%s:%s" .Values.kubeScheduler.repository $tag | quote }}
          command:
            - kube-scheduler
            - --config=/etc/kube-scheduler/config.yaml
            - --authentication-skip-lookup=true
            {{- range $gate, $on := .Values.kubeScheduler.featureGates }}
            - {{ printf "--feature-gates=%s=%t" $gate $on | quote }}
            {{- end }}
            {{- range .Values.kubeScheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
          resources: {{ toJson .Values.kubeScheduler.resources }}
          securityContext:
            {{- include "berth.confined" . | nindent 12 }}
          volumeMounts:
            - {name: kube-scheduler, mountPath: /etc/kube-scheduler, readOnly: true}
        {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        {{- if eq $mode "scheduler" }}
        - {name: kube-scheduler, emptyDir: {sizeLimit: 1Mi}}
        {{- end }}
        {{- if not .Values.auth.allowAnonymous }}
        - {name: token, secret: {secretName: {{ .Values.auth.existingSecret | default $name | quote }}}}
        {{- end }}
        {{- if .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ .Values.tls.secretName | quote }}}}
        {{- end }}
        {{- with .Values.prometheusLoginSecret }}
        {{- /* Scheduling does not wait for it. */}}
        - {name: prometheus, secret: {secretName: {{ quote . }}, optional: true}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}

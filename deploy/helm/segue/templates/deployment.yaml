{{- $isShared := not (empty .Values.database.existingSecret) }}
{{- if and (gt (int .Values.replicaCount) 1) (not $isShared) }}
  {{- fail "replicaCount is over 1, and instances can only work together through a shared database; set database.existingSecret" }}
{{- end }}
{{- $scheme := include "segue.adminScheme" . | upper -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- include "segue.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    {{- if $isShared }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    # Two pods must never have the same SQLite file.
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "segue.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "segue.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "segue.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      # After the delay, requests get 60 s and the last writes get 5 s.
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds 75 }}
      {{- include "segue.pod" . | nindent 6 }}
      containers:
        - name: segue
          {{- include "segue.container" . | nindent 10 }}
          args: [--config, /etc/segue/segue.yml]
          ports:
            - {name: queries, containerPort: 8080}
            - {name: admin, containerPort: 8090}
          startupProbe:
            httpGet: {path: /livez, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
      volumes:
        - name: config
          configMap: {name: {{ include "segue.name" . }}}
        - name: state
          {{- if and .Values.persistence.enabled (not $isShared) }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "segue.name" .) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- include "segue.secretVolumes" . | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "segue.selector" . | nindent 14 }}

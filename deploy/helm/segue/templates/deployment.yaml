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
      automountServiceAccountToken: false
      # Their variables would be named SEGUE_*, as Segue's own are.
      enableServiceLinks: false
      securityContext:
        {{- /* Kubernetes would otherwise open Segue's private files to the group at every start. */}}
        {{- $fixed := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- merge $fixed (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      containers:
        - name: segue
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config, /etc/segue/segue.yml]
          env:
            - name: SEGUE_BIND
              value: {{ .Values.bindAddress | quote }}
            {{- if $isShared }}
            - name: SEGUE_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | quote }}
                  key: {{ .Values.database.key | quote }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/segue, readOnly: true}
            - {name: state, mountPath: /var/lib/segue}
            {{- range $index, $name := .Values.secretFiles }}
            - {name: secret-{{ $index }}, mountPath: /etc/segue-secrets/{{ $name }}, readOnly: true}
            {{- end }}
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
        {{- range $index, $name := .Values.secretFiles }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}, defaultMode: 288}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "segue.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}

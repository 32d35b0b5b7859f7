{{/* What Segue's pods share with the one that checks their files. */}}

{{- define "segue.pod" -}}
automountServiceAccountToken: false
# Their variables would be named SEGUE_*, as Segue's own are.
enableServiceLinks: false
securityContext:
  {{- /* Kubernetes would otherwise open Segue's private files to the group at every start. */}}
  {{- $fixed := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- merge $fixed (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "segue.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: SEGUE_BIND
    value: {{ .Values.bindAddress | quote }}
  {{- if .Values.database.existingSecret }}
  - name: SEGUE_DATABASE
    valueFrom:
      secretKeyRef:
        name: {{ .Values.database.existingSecret | quote }}
        key: {{ .Values.database.key | quote }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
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
{{- end -}}

{{- define "segue.secretVolumes" -}}
{{- range $index, $name := .Values.secretFiles }}
- name: secret-{{ $index }}
  secret: {secretName: {{ quote $name }}, defaultMode: 288}
{{- end }}
{{- end -}}

{{- define "segue.files" -}}
segue.yml: | {{- include "segue.config" . | nindent 2 }}
{{- with .Values.rules }}
rules.yml: {{ toJson . }}
{{- end }}
{{- end -}}

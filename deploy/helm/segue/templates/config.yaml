apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- include "segue.labels" . | nindent 4 }}
data:
  segue.yml: | {{- include "segue.config" . | nindent 4 }}
  {{- with .Values.rules }}
  rules.yml: {{ toJson . }}
  {{- end }}

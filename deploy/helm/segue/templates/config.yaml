apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- include "segue.labels" . | nindent 4 }}
data: {{- include "segue.files" . | nindent 2 }}

{{- $labels := include "segue.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- merge (dict) $labels .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # This makes the job's name "segue", which the alerts and the dashboard expect.
  jobLabel: app.kubernetes.io/part-of
  selector:
    matchLabels:
      {{- include "segue.selector" . | nindent 6 }}
      app.kubernetes.io/component: admin
  endpoints:
    - port: admin
      scheme: {{ include "segue.adminScheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- merge (dict) $labels .Values.alerts.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "segue.name" . }}-dashboard
  labels: {{- merge (dict) $labels .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  segue.json: {{ .Files.Get "files/grafana.json" | toJson }}
{{- end }}

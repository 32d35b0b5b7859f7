apiVersion: v1
kind: Service
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- include "segue.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector: {{- include "segue.selector" . | nindent 4 }}
  ports:
    - {name: queries, port: {{ .Values.service.port }}, targetPort: queries}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "segue.name" . }}-admin
  labels:
    {{- include "segue.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
  {{- with .Values.adminService.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.adminService.type }}
  selector: {{- include "segue.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.adminService.port }}, targetPort: admin}

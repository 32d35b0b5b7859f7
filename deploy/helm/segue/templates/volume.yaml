{{- if and .Values.persistence.enabled (not .Values.persistence.existingClaim) (not .Values.database.existingSecret) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "segue.name" . }}
  labels: {{- include "segue.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
{{- end }}

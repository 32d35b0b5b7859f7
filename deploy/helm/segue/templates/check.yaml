{{- /* Running pods read the new ConfigMap when they restart, so a bad file must stop the upgrade before it gets there. */}}
{{- if .Values.checkBeforeUpgrade -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "segue.name" . }}-check
  labels: {{- include "segue.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "segue.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "segue.name" . }}-check
  labels: {{- include "segue.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      # A mesh's sidecar would keep the job from ending.
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      {{- include "segue.pod" . | nindent 6 }}
      containers:
        - name: check
          {{- include "segue.container" . | nindent 10 }}
          command: [/usr/bin/segue, check, --config, /etc/segue/segue.yml]
      volumes:
        - name: config
          configMap: {name: {{ include "segue.name" . }}-check}
        - name: state
          emptyDir: {}
        {{- include "segue.secretVolumes" . | nindent 8 }}
{{- end }}

{{/* It leaves room for the longest suffix within a name's 63 characters. */}}
{{- define "segue.name" -}}
{{- $name := ternary .Release.Name (printf "%s-segue" .Release.Name) (contains "segue" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "segue.selector" -}}
app.kubernetes.io/name: segue
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "segue.labels" -}}
{{ include "segue.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "segue.adminScheme" -}}
{{- ternary "http" "https" (empty (dig "tls" nil (.Values.config.admin | default dict))) -}}
{{- end -}}

{{/* The operator's settings, with those that the chart decides. */}}
{{- define "segue.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $admin := $config.admin | default dict -}}
{{- $timeouts := $config.timeouts | default dict -}}
{{- if or (hasKey $config "listen") (hasKey $admin "listen") (hasKey $config "state_dir") -}}
  {{- fail "the chart sets config.listen, config.admin.listen and config.state_dir; change service.port, adminService.port or persistence instead" -}}
{{- end -}}
{{- if hasKey $config "database" -}}
  {{- fail "config.database would put a password into a ConfigMap; put the URL into a Secret, and name that in database.existingSecret" -}}
{{- end -}}
{{- if hasKey $timeouts "stop_delay" -}}
  {{- fail "set stopDelaySeconds instead of config.timeouts.stop_delay, so that the pod's grace period follows it" -}}
{{- end -}}
{{- $_ := set $config "timeouts" (set $timeouts "stop_delay" (printf "%ds" (int .Values.stopDelaySeconds))) -}}
{{- if .Values.database.existingSecret -}}
  {{- $_ := set $config "database" "${SEGUE_DATABASE}" -}}
{{- end -}}
{{- if .Values.rules -}}
  {{- $routing := $config.routing | default dict -}}
  {{- $_ := set $config "routing" (set $routing "rules" (set ($routing.rules | default dict) "file" "rules.yml")) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

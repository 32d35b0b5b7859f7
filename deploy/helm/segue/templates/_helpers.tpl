{{/* It leaves room for the longest suffix within a name's 63 characters. */}}
{{- define "segue.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]*$" $name) -}}
  {{- fail "the release's name becomes a Service's, so it must begin with a letter and have no dot" -}}
{{- end -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "segue.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "segue.labels" -}}
{{ include "segue.selector" . }}
app.kubernetes.io/part-of: segue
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
  {{- if dig "rules" "file" "" $routing -}}
    {{- fail "set either rules or config.routing.rules.file" -}}
  {{- end -}}
  {{- $_ := set $config "routing" (set $routing "rules" (set ($routing.rules | default dict) "file" "rules.yml")) -}}
{{- end -}}
{{- range regexFindAll `"(token|password|client_secret|bind_password)":("(\\.|[^"\\])*"|[0-9]+)` (toJson $config) -1 -}}
  {{- if not (contains "${" .) -}}
    {{- fail (printf "config has a %s that would go into a ConfigMap; write it as ${NAME}, and take NAME from a Secret in env" (first (splitList ":" .))) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

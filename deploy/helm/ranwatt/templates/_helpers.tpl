{{- define "ranwatt.selector" -}}
app.kubernetes.io/name: ranwatt
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ranwatt.labels" -}}
{{ include "ranwatt.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
Names do not depend on the release. One operator books all of a cluster's devices, so Helm must refuse a second.
*/}}
{{- define "omnistage.selector" -}}
app.kubernetes.io/name: omnistage
app.kubernetes.io/component: operator
{{- end }}

{{- define "omnistage.labels" -}}
{{ include "omnistage.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "omnistage.settings" -}}
{{ pick .Values "images" "stagePodTemplate" "accelerators" | toJson }}
{{- end }}

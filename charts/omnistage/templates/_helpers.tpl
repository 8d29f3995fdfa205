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

{{/*
`helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacks, so any may be missing.
*/}}
{{- define "omnistage.settings" -}}
{{- $operator := pick .Values.operator "leaseSeconds" -}}
{{- $settings := pick .Values "hub" "stagePodTemplate" "platformPodTemplates" "accelerators" "namespaces" "networkPolicies" -}}
{{- $_ := set $settings "images" (include "omnistage.images" . | fromJson) -}}
{{ set $settings "operator" $operator | toJson }}
{{- end }}

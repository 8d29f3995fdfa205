{{/*
Object names do not depend on the release's name, so that Helm rejects a second installation. One operator has to
make the reservations for all of a cluster's devices.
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
The values that the operator reads, as JSON. Any of them may be missing, because `helm upgrade --reuse-values` leaves
out the defaults of values that the installed chart lacks.
*/}}
{{- define "omnistage.settings" -}}
{{- $operator := pick .Values.operator "leaseSeconds" -}}
{{- $settings := pick .Values "hub" "stagePodTemplate" "platformPodTemplates" "accelerators" "namespaces" "networkPolicies" "defragmentation" -}}
{{- $_ := set $settings "images" (include "omnistage.images" . | fromJson) -}}
{{ set $settings "operator" $operator | toJson }}
{{- end }}

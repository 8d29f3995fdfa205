{{/* The fields that the operator's pod and the CRD hook's pod share. Both meet the `restricted` Pod Security Standard. */}}
{{- define "omnistage.pod" -}}
enableServiceLinks: false
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values.operator $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- /* No user is set, because the image's own user is not root, and OpenShift assigns one itself. */}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $restricted (.Values.operator.securityContext | default dict) | toJson }}
{{- end }}

{{- define "omnistage.container" -}}
image: {{ (include "omnistage.images" . | fromJson).omnistage | quote }}
{{- $defaultResources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") }}
resources: {{ .Values.operator.resources | default $defaultResources | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}

{{/* What the operator's pod and the hook's have in common. Both meet the `restricted` Pod Security Standard. */}}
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
{{- /* No user is named: the image has one that is not root, and OpenShift assigns its own. */}}
{{- $confined := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $confined (.Values.operator.securityContext | default dict) | toJson }}
{{- end }}

{{- define "omnistage.container" -}}
image: {{ (include "omnistage.images" . | fromJson).omnistage | quote }}
{{- $least := dict "requests" (dict "cpu" "100m" "memory" "256Mi") }}
resources: {{ .Values.operator.resources | default $least | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}

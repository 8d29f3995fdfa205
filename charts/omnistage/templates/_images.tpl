{{/*
The name by which nodes pull `image`. It starts with `registry`, which replaces the image's host if it has one.
`_mirrored` in omnistage_operator/settings.py does the same for `omnistage plan` and `render`.
*/}}
{{- define "omnistage.mirrored" -}}
{{- $prefix := printf "%s/" (.registry | default "" | trimSuffix "/") -}}
{{- if or (not .registry) (not .image) (hasPrefix $prefix .image) -}}
{{ .image }}
{{- else -}}
{{ $prefix }}{{ regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" .image "" }}
{{- end -}}
{{- end }}

{{/* The value `images` as pods use it, with `registry` applied to each name. */}}
{{- define "omnistage.images" -}}
{{- $registry := .Values.images.registry -}}
{{- $images := omit (deepCopy .Values.images) "registry" -}}
{{- if and $registry (not (hasKey $images "vllmOmni")) -}}
{{- fail "images.registry needs images.vllmOmni, or the operator would use vLLM-Omni's public image names. To turn a platform off, set it to \"\"." -}}
{{- end -}}
{{- $_ := set $images "omnistage" (include "omnistage.mirrored" (dict "registry" $registry "image" $images.omnistage)) -}}
{{- range $platforms := pick $images "runtime" "vllmOmni" -}}
{{- range $platform, $image := $platforms -}}
{{- $_ := set $platforms $platform (include "omnistage.mirrored" (dict "registry" $registry "image" $image)) -}}
{{- end -}}
{{- end -}}
{{ toJson $images }}
{{- end }}

{{/*
The name by which nodes pull `image`: `registry` takes the place of its host, if it has one.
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

{{/* `images` as pods use them. `registry` is in the names already. */}}
{{- define "omnistage.images" -}}
{{- $registry := .Values.images.registry -}}
{{- $images := omit (deepCopy .Values.images) "registry" -}}
{{- if and $registry (not (hasKey $images "vllmOmni")) -}}
{{- fail "images.registry needs images.vllmOmni, or the operator would use upstream's names. To turn a platform off, set it to \"\"." -}}
{{- end -}}
{{- $_ := set $images "omnistage" (include "omnistage.mirrored" (dict "registry" $registry "image" $images.omnistage)) -}}
{{- range $platforms := pick $images "runtime" "vllmOmni" -}}
{{- range $platform, $image := $platforms -}}
{{- $_ := set $platforms $platform (include "omnistage.mirrored" (dict "registry" $registry "image" $image)) -}}
{{- end -}}
{{- end -}}
{{ toJson $images }}
{{- end }}

{{- /* Lists the images to mirror, for `helm template --show-only`. The target names come from the operator's settings. */}}
{{- $given := .Values.images }}
{{- $used := (include "omnistage.settings" . | fromJson).images }}
{{- $sources := dict $used.omnistage $given.omnistage }}
{{- range $runtime, $platforms := pick $given "runtime" "vllmOmni" }}
{{- range $platform, $source := $platforms }}
{{- with $target := index $used $runtime $platform }}
{{- $other := get $sources $target | default $target }}
{{- if eq $other $target }}
{{- $_ := set $sources $target $source }}
{{- else if not (has $source (list $other $target)) }}
{{- fail (printf "images.registry makes both %s and %s into %s: name one of them as your registry has it" $other $source $target) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- /* On Ascend A3 nodes, the operator adds a suffix to the tag of vLLM-Omni's image. */}}
{{- $ascend := dig "vllmOmni" "npu" "" $used }}
{{- if regexMatch `^(.*/)?vllm-omni:v\d+\.\d+\.\d+(rc\d+)?(\.post\d+)?(-x86_64|-aarch64)?$` $ascend }}
{{- $_ := set $sources (printf "%s-a3" $ascend) (printf "%s-a3" (get $sources $ascend)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: omnistage-images
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
data:
  images.txt: |
    {{- range $target, $source := $sources }}
    {{ $source }} {{ $target }}
    {{- end }}

{{/*
Turns the rows of monitoring/dashboard.yaml into Grafana's dashboard model, with three panels side by side.
*/}}
{{- define "omnistage.dashboard" -}}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" | toJson -}}
{{- $pipeline := `namespace="$namespace", pipeline="$pipeline"` -}}
{{- $rows := (.Files.Get "monitoring/dashboard.yaml" | fromYaml).rows -}}
{{- $y := 0 -}}
{{- $id := 0 -}}
uid: omnistage
title: Omnistage
schemaVersion: 39
refresh: 30s
graphTooltip: 1
time: {from: now-1h, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
    - name: namespace
      type: query
      refresh: 2
      datasource: {{ $source }}
      query: label_values(omnistage_pipeline_condition, namespace)
    - name: pipeline
      type: query
      refresh: 2
      datasource: {{ $source }}
      query: label_values(up{namespace="$namespace", revision!=""}, pipeline)
panels:
  {{- range $rows }}
  {{- $id = add1 $id }}
  - {id: {{ $id }}, type: row, title: {{ toJson .title }}, gridPos: {x: 0, "y": {{ $y }}, w: 24, h: 1}}
  {{- range $index, $panel := .panels }}
  {{- $id = add1 $id }}
  - id: {{ $id }}
    type: timeseries
    title: {{ toJson .title }}
    description: {{ .about | default "" | toJson }}
    datasource: {{ $source }}
    gridPos: {x: {{ mul 8 (mod $index 3) }}, "y": {{ add $y 1 (mul 8 (div $index 3)) }}, w: 8, h: 8}
    fieldConfig: {defaults: {unit: {{ toJson .unit }}, min: 0}, overrides: []}
    targets:
      {{- range $number, $legend := keys .queries | sortAlpha }}
      - refId: {{ substr $number (add1 $number | int) "ABCDEFGH" }}
        legendFormat: {{ toJson $legend }}
        expr: {{ get $panel.queries $legend | replace "PIPELINE" $pipeline | replace "WINDOW" "$__rate_interval" | toJson }}
      {{- end }}
  {{- end }}
  {{- $y = add $y 1 (mul 8 (div (add 2 (len .panels)) 3)) }}
  {{- end }}
{{- end }}

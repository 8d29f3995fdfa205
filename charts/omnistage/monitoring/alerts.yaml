groups:
  - name: omnistage
    rules:
      - alert: OmnistageRequestsFailing
        expr: |
          (
            sum by (namespace, pipeline) (rate(omnistage_responses_total{status=~"5.."}[5m]))
            + sum by (namespace, pipeline) (rate(omnistage_responses_cut_total[5m]))
          )
          / sum by (namespace, pipeline) (rate(omnistage_responses_total{status!~"40.|4xx"}[5m]))
          > 0.05
        # This is longer than the rate's window, so that a single burst of errors does not fire the alert.
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} fails {{ $value | humanizePercentage }} of its requests."
          description: >-
            Run `omnistage status {{ $labels.pipeline }}` to see whether a stage is down. If none is, find a line with
            "failed" or "cut" in the gateway's log, and search the stages' logs for its request id.
      - alert: OmnistagePipelineNotReady
        # The label `reason` is dropped, because it changes throughout a crash loop, which would restart the wait.
        expr: |
          max by (namespace, pipeline) (
            omnistage_pipeline_condition{condition="Ready", reason!~"Suspended|Asleep|ScaledToZero"}
          ) == 0
        # This is the default startupTimeoutSeconds. For a pipeline in use, OmnistageRequestsFailing fires much earlier.
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has not been ready for 30 minutes."
          description: >-
            `kubectl describe -n {{ $labels.namespace }} omnipipeline {{ $labels.pipeline }}` gives the cause and the remedy.
      - alert: OmnistagePipelineDegraded
        expr: max by (namespace, pipeline) (omnistage_pipeline_condition{condition="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has been degraded for 15 minutes."
          description: >-
            `kubectl describe -n {{ $labels.namespace }} omnipipeline {{ $labels.pipeline }}` lists each problem, with its remedy.
      - alert: OmnistageOverloaded
        expr: |
          sum by (namespace, pipeline) (rate(omnistage_responses_total{status="429"}[5m]))
          / sum by (namespace, pipeline) (rate(omnistage_responses_total{status!~"40.|4xx"}[5m]))
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} rejects {{ $value | humanizePercentage }} of its requests with HTTP 429."
          description: >-
            `omnistage status {{ $labels.pipeline }}` shows the bottleneck. Give it more replicas, or raise its
            autoscaling.maxReplicas. If no stage is the bottleneck, raise gateway.replicas or gateway.maxRequests.
      - alert: OmnistageAudioGaps
        expr: |
          sum by (namespace, pipeline) (rate(omnistage_audio_streams_total{playback="gaps"}[5m]))
          / sum by (namespace, pipeline) (rate(omnistage_audio_streams_total[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Listeners of {{ $labels.namespace }}/{{ $labels.pipeline }} hear gaps in {{ $value | humanizePercentage }} of its streams."
          description: >-
            `omnistage status {{ $labels.pipeline }}` shows the bottleneck. Give it more replicas, or lower its
            max_num_seqs. If there are gaps without load, a stage is too slow for its device.
      - alert: OmnistageOperatorDown
        expr: absent(omnistage_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Omnistage operator has no leader.
          description: >-
            Pipelines keep serving, but failed pods are not replaced, and nothing is scaled. Read the log of the
            Deployment omnistage-operator, and check that Prometheus can reach its pods.
      - alert: OmnistageReconcilesFailing
        expr: |
          sum(rate(omnistage_operator_reconciles_total{outcome!="done"}[10m]))
          / sum(rate(omnistage_operator_reconciles_total[10m]))
          > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the Omnistage operator's reconciles fail."
          description: >-
            The status of some pipeline may be stale, and its changes may not be applied. The operator's log names the
            pipeline and the error.

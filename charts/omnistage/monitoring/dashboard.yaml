# The dashboard's panels, with each query under its legend. templates/_dashboard.tpl lays them out, and puts the
# chosen namespace and pipeline in place of PIPELINE, and Grafana's rate interval in place of WINDOW.
rows:
  - title: Clients
    panels:
      - title: Responses
        about: By HTTP status. 499 means that the client disconnected, and "cut" that a response broke off after its 200.
        unit: reqps
        queries:
          "{{status}}": sum by (status) (rate(omnistage_responses_total{PIPELINE}[WINDOW])) > 0
          cut: sum(rate(omnistage_responses_cut_total{PIPELINE}[WINDOW]))
      - title: Time to first output
        unit: s
        queries:
          "{{modality}} p50": histogram_quantile(0.5, sum by (modality, le) (rate(omnistage_first_output_seconds_bucket{PIPELINE}[WINDOW])))
          "{{modality}} p95": histogram_quantile(0.95, sum by (modality, le) (rate(omnistage_first_output_seconds_bucket{PIPELINE}[WINDOW])))
      - title: Request duration, p95
        unit: s
        queries:
          "{{route}}": histogram_quantile(0.95, sum by (route, le) (rate(omnistage_request_seconds_bucket{PIPELINE}[WINDOW])))
      - title: Real-time factor
        about: The time taken to generate each second of audio. Above 1, audio is generated more slowly than it plays.
        unit: none
        queries:
          p50: histogram_quantile(0.5, sum by (le) (rate(omnistage_audio_real_time_factor_bucket{PIPELINE}[WINDOW])))
          p95: histogram_quantile(0.95, sum by (le) (rate(omnistage_audio_real_time_factor_bucket{PIPELINE}[WINDOW])))
      - title: Underruns
        about: The gaps that a client would hear if it played each stream from its first audio.
        unit: percentunit
        queries:
          streams with a gap: >-
            sum(rate(omnistage_audio_streams_total{PIPELINE, playback="gaps"}[WINDOW]))
            / sum(rate(omnistage_audio_streams_total{PIPELINE}[WINDOW]))
          silence for each second of audio: >-
            sum(rate(omnistage_audio_underrun_seconds_total{PIPELINE}[WINDOW]))
            / sum(rate(omnistage_audio_seconds_total{PIPELINE}[WINDOW]))
      - title: Requests in flight
        unit: none
        queries:
          "{{route}}": sum by (route) (omnistage_requests_active{PIPELINE})
  - title: Stages
    panels:
      - title: Queue wait, p95
        about: The stage where requests wait in the queue is the bottleneck. Waiting for input does not count.
        unit: s
        queries:
          "{{stage}}": histogram_quantile(0.95, sum by (stage, le) (rate(omnistage_stage_queue_wait_seconds_bucket{PIPELINE}[WINDOW])))
      - title: Utilization
        unit: percentunit
        queries:
          "{{stage}}": avg by (stage) (rate(omnistage_stage_busy_seconds_total{PIPELINE}[WINDOW]))
      - title: Ready replicas
        unit: none
        queries:
          "{{stage}}": sum by (stage) (max by (stage, revision) (omnistage_stage_replicas{PIPELINE}))
          cells: sum(max by (revision) (omnistage_cells_ready{PIPELINE}))
      - title: Playback slack, p5
        about: The audio that clients had buffered when Code2Wav's next chunk was ready. At 0 they hear gaps.
        unit: s
        queries:
          "{{stage}}": histogram_quantile(0.05, sum by (stage, le) (rate(omnistage_code2wav_playback_slack_seconds_bucket{PIPELINE}[WINDOW])))
      - title: Rejected because of overload
        unit: reqps
        queries:
          "{{stage}}": sum by (stage) (rate(omnistage_stage_refusals_total{PIPELINE}[WINDOW]))
      - title: Requests whose stage pod failed
        about: They were resumed in mid-stream, restarted before the client had received anything, or failed.
        unit: reqps
        queries:
          "{{outcome}}": sum by (outcome) (rate(omnistage_resumptions_total{PIPELINE}[WINDOW]))
      - title: Shared memory
        unit: bytes
        queries:
          "{{pod}}": max by (pod) (omnistage_shared_memory_bytes{PIPELINE})
  - title: Edges, by stage id. The gateway is -1
    panels:
      - title: Bytes
        unit: Bps
        queries:
          "{{source}} → {{target}} {{connector}}": sum by (source, target, connector) (rate(omnistage_edge_bytes_total{PIPELINE}[WINDOW]))
      - title: Time to send a chunk
        unit: s
        queries:
          "{{source}} → {{target}} {{connector}}": >-
            sum by (source, target, connector) (rate(omnistage_edge_send_seconds_total{PIPELINE}[WINDOW]))
            / sum by (source, target, connector) (rate(omnistage_edge_chunks_total{PIPELINE}[WINDOW]))
      - title: Streams waiting for their receiver
        about: On an edge into the gateway, these are clients that read audio only as fast as they play it.
        unit: none
        queries:
          "{{source}} → {{target}}": sum by (source, target) (rate(omnistage_edge_blocked_seconds_total{PIPELINE}[WINDOW]))
  - title: Operator
    panels:
      - title: This pipeline's conditions
        unit: none
        queries:
          "{{condition}}: {{reason}}": max by (condition, reason) (omnistage_pipeline_condition{PIPELINE, condition=~"Ready|Degraded"})
      - title: Reconciles and placements
        unit: ops
        queries:
          "reconcile {{outcome}}": sum by (outcome) (rate(omnistage_operator_reconciles_total[WINDOW]))
          "placement {{outcome}}": sum by (outcome) (rate(omnistage_operator_placements_total[WINDOW]))
      - title: Reconcile and placement time, p95
        unit: s
        queries:
          reconcile: histogram_quantile(0.95, sum by (le) (rate(omnistage_operator_reconcile_seconds_bucket[WINDOW])))
          placement: histogram_quantile(0.95, sum by (le) (rate(omnistage_operator_placement_seconds_bucket[WINDOW])))
  - title: Scheduler, for the whole cluster
    panels:
      - title: Devices
        about: Reserved devices are idle, and kept for a waiting pipeline. Unavailable ones are on cordoned or unready nodes.
        unit: none
        queries:
          "{{product}} {{state}}": max by (platform, product, state) (omnistage_scheduler_devices)
      - title: Fragmented devices
        about: Free cards on nodes that are partly in use. A pod that needs a whole node cannot use them.
        unit: none
        queries:
          "{{product}}": max by (platform, product) (omnistage_scheduler_fragmented_devices)
      - title: Pipelines in the queue
        about: By what they wait for. `omnistage fleet` lists them, each with its reason.
        unit: none
        queries:
          "{{waiting_for}}": max by (waiting_for) (omnistage_scheduler_queue_length)
      - title: Time in the queue
        about: The percentiles are of the pipelines that were placed in the last hour, after they had waited.
        unit: s
        queries:
          p50: histogram_quantile(0.5, sum by (le) (rate(omnistage_scheduler_queue_wait_seconds_bucket[1h])))
          p95: histogram_quantile(0.95, sum by (le) (rate(omnistage_scheduler_queue_wait_seconds_bucket[1h])))
          longest current wait: max(omnistage_scheduler_longest_wait_seconds)
      - title: Preemptions in the last hour
        about: Pipelines that were stopped, pipelines that lost surplus replicas, and pods of other workloads.
        unit: none
        queries:
          "{{scope}}": sum by (scope) (increase(omnistage_scheduler_preemptions_total[1h]))
      - title: Moves in the last hour
        about: Replicas that were moved to another node, so that a waiting pipeline would fit.
        unit: none
        queries:
          "{{outcome}}": sum by (outcome) (increase(omnistage_scheduler_moves_total[1h]))

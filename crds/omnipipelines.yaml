# Generated from the models in omnistage_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: omnipipelines.omnistage.io
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: omnistage.io
  scope: Namespaced
  names:
    kind: OmniPipeline
    plural: omnipipelines
    singular: omnipipeline
    shortNames:
    - omni
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Pods
      type: string
      jsonPath: .status.readyPods
    - name: Accelerators
      type: string
      jsonPath: .status.accelerators
    - name: URL
      type: string
      jsonPath: .status.url
    - name: Rollout
      type: string
      jsonPath: .status.conditions[?(@.type=="UpToDate")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A multi-stage model, served by one pinned pod for each stage
          behind an OpenAI-compatible Service.
        type: object
        required:
        - spec
        properties:
          spec:
            description: What is wanted.
            properties:
              model:
                description: A hub id, or an absolute path in a mounted volume. Stages
                  may name their own.
                maxLength: 512
                minLength: 1
                type: string
              modelRevision:
                description: 'The branch, tag or commit of `model`. Default: "main".'
                maxLength: 512
                minLength: 1
                type: string
                nullable: true
              servedModelName:
                maxLength: 512
                minLength: 1
                type: string
                description: The name that clients send as `model`. Unset, it is `model`.
                nullable: true
              runtime:
                enum:
                - native
                - vllm-omni
                type: string
                description: What runs the stages. Unset, it is `vllm-omni` for a
                  `pipeline`, and `native` for a `topology`.
              pipeline:
                maxLength: 256
                minLength: 1
                type: string
                description: 'One of vLLM-Omni''s pipelines, as `omnistage catalog`
                  lists them. With `runtime: vllm-omni` written out, it may be another
                  or none, and the stages are then those of `deploy`.'
                nullable: true
              topology:
                properties:
                  stages:
                    description: The stages, each after those that feed it.
                    items:
                      properties:
                        stage_id:
                          description: The stage's place in the list, counted from
                            0.
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 16
                        model_stage:
                          description: The stage's name, as `spec.stages`, object
                            names and metrics use it.
                          maxLength: 40
                          pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                          type: string
                        execution_type:
                          description: '`llm_ar` for an autoregressive model, `diffusion`
                            for a diffusion pipeline or parts of one, and `llm_generation`
                            for any other.'
                          enum:
                          - llm_ar
                          - llm_generation
                          - diffusion
                          type: string
                        engine:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: 'What runs the model: `vllm` (the default for
                            `llm_ar`), `diffusers` (the default for `diffusion`),
                            `piper_acoustic`, `piper_code2wav`, `snac_code2wav`, or
                            the dotted path of an Engine class in the stage''s image.'
                          nullable: true
                        parts:
                          description: 'For `diffusers`: the adjacent parts of the
                            pipeline that this stage loads and runs. Default: all.'
                          items:
                            enum:
                            - encoder
                            - denoiser
                            - decoder
                            type: string
                          maxItems: 3
                          type: array
                          nullable: true
                        model:
                          maxLength: 512
                          minLength: 1
                          type: string
                          description: 'This stage''s own model, in place of `spec.model`:
                            a hub id, or a path in a mounted volume.'
                          nullable: true
                        model_revision:
                          maxLength: 512
                          minLength: 1
                          type: string
                          description: The branch, tag or commit of this stage's own
                            model.
                          nullable: true
                        model_subdir:
                          maxLength: 512
                          minLength: 1
                          type: string
                          description: The folder inside the model that holds this
                            stage's files. Only that folder is downloaded.
                          nullable: true
                        input_type:
                          description: 'What the stage takes. A request enters at
                            the first stage that takes what it brings. Default: "messages".'
                          enum:
                          - messages
                          - audio
                          - text
                          - codes
                          - prompt
                          - latents
                          type: string
                        input_sources:
                          description: The earlier stages that feed this one. In `vllm-omni`,
                            that is always the one before.
                          items:
                            exclusiveMaximum: true
                            minimum: 0
                            type: integer
                            maximum: 16
                          maxItems: 16
                          type: array
                          nullable: true
                        final_output:
                          description: 'Whether clients can receive this stage''s
                            output. Default: false.'
                          type: boolean
                          nullable: true
                        final_output_type:
                          enum:
                          - text
                          - audio
                          - image
                          - video
                          - action
                          - actions
                          type: string
                          description: What clients receive from it. A request ends
                            at the first such stage that gives what it asks for.
                        sampling_constraints:
                          description: Sampling parameters that neither the deploy
                            spec nor a request can change.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        custom_process_input_func:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: 'The processor that builds this stage''s prompts
                            from its input: a built-in name, or a dotted path.'
                          nullable: true
                        async_chunk_process_next_stage_input_func:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The processor that turns this stage's output,
                            as it comes, into chunks for each stage that it feeds.
                          nullable: true
                        custom_process_next_stage_input_func:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The processor that turns this stage's whole
                            output into one payload, when `async_chunk` is false.
                          nullable: true
                      required:
                      - stage_id
                      - model_stage
                      - execution_type
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .input_sources
                        message: list earlier stages, each once
                        rule: '!has(self.input_sources) || self.input_sources.all(n,
                          n < self.stage_id && self.input_sources.exists_one(m, m
                          == n))'
                      - fieldPath: .final_output_type
                        message: 'set final_output: true and final_output_type together,
                          or neither'
                        rule: has(self.final_output_type) == (has(self.final_output)
                          && self.final_output)
                    maxItems: 16
                    minItems: 1
                    type: array
                required:
                - stages
                type: object
                x-kubernetes-validations:
                - fieldPath: .stages
                  message: number the stages 0, 1, 2... in the order of the list
                  rule: self.stages.all(s, s.stage_id < size(self.stages) && self.stages[s.stage_id].model_stage
                    == s.model_stage) && self.stages.all(s, self.stages.exists_one(t,
                    t.stage_id == s.stage_id))
                - fieldPath: .stages
                  message: give every stage its own model_stage
                  rule: self.stages.all(s, self.stages.exists_one(t, t.model_stage
                    == s.model_stage))
                - fieldPath: .stages
                  message: 'nothing feeds one of the stages; in a chain, stage N has
                    input_sources: [N-1]'
                  rule: self.stages.all(s, s.stage_id == 0 || has(s.input_sources)
                    && size(s.input_sources) > 0 || self.stages.exists(t, has(t.input_sources)
                    && size(t.input_sources) > 1 && s.stage_id in t.input_sources))
                - fieldPath: .stages
                  message: 'the last stage needs final_output: true and a final_output_type'
                  rule: size(self.stages) == 0 || has(self.stages[size(self.stages)
                    - 1].final_output_type)
                description: 'What the model is: its stages, and what flows between
                  them. In place of `pipeline`.'
                nullable: true
              deploy:
                description: How the stages are sized and wired, in the keys of vLLM-Omni's
                  deploy files. Unset, it is the pipeline's own deploy file.
                properties:
                  base_config:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: 'For `vllm-omni`: a deploy file that it ships, which
                      these values are laid over. `omnistage catalog --files` lists
                      them.'
                    nullable: true
                  pipeline:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: 'For `vllm-omni`: the pipeline that these values
                      were written for.'
                    nullable: true
                  async_chunk:
                    type: boolean
                    description: 'Whether a stage starts on its feeder''s first chunk.
                      If false, it waits for the last. Default: true.'
                    nullable: true
                  connectors:
                    additionalProperties:
                      description: A transport between two stages, with its settings.
                      properties:
                        name:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The transport. The native runtime has `SharedMemoryConnector`,
                            `TcpConnector`, `NixlConnector` and `MooncakeTransferEngineConnector`.
                            Unset, it uses the first within a pod, and the second
                            between pods.
                          nullable: true
                        extra:
                          description: Settings for the transport and the receiving
                            engine, such as `codec_chunk_frames`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      type: object
                      nullable: true
                    description: Connectors by alias.
                    maxProperties: 16
                    type: object
                    nullable: true
                  stages:
                    description: The sizing of each stage.
                    items:
                      description: Keys that are not listed here go to the stage's
                        engine as arguments.
                      properties:
                        devices:
                          maximum: 9999
                          minimum: 0
                          pattern: ^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$
                          x-kubernetes-int-or-string: true
                          description: Device numbers such as "0,1", or `cpu`. Stages
                            that name the same number share a pod and that device.
                            Unset, the stage has devices of its own, as many as its
                            parallel sizes need.
                          nullable: true
                        env:
                          description: Environment variables of the stage's process,
                            taken literally. Quote numbers and booleans.
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          nullable: true
                        default_sampling_params:
                          description: Sampling parameters for requests that do not
                            set them.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        tensor_parallel_size:
                          maximum: 1024
                          minimum: 1
                          type: integer
                          description: The number of devices that each layer is split
                            across.
                          nullable: true
                        pipeline_parallel_size:
                          maximum: 1024
                          minimum: 1
                          type: integer
                          description: The number of groups that the layers are split
                            into.
                          nullable: true
                        data_parallel_size:
                          maximum: 1024
                          minimum: 1
                          type: integer
                          description: The number of copies of the model inside one
                            replica.
                          nullable: true
                        gpu_memory_utilization:
                          exclusiveMinimum: true
                          maximum: 1
                          type: number
                          description: The share of each device's memory that vLLM
                            may plan with.
                          minimum: 0
                          nullable: true
                        max_num_seqs:
                          minimum: 1
                          type: integer
                          description: The largest number of requests in one batch.
                          nullable: true
                        stage_id:
                          description: The topology's stage that this entry sizes.
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 16
                        num_replicas:
                          maximum: 256
                          minimum: 1
                          type: integer
                          description: 'The number of pods. `kubectl scale` on the
                            OmniStage overrides it until it is next changed. Default:
                            1.'
                          nullable: true
                        input_connectors:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: 'The connector on the incoming edge, as `from_stage_N:
                            alias`.'
                          type: object
                          nullable: true
                        output_connectors:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: 'The connector on the outgoing edge, as `to_stage_N:
                            alias`.'
                          type: object
                          nullable: true
                      required:
                      - stage_id
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 16
                    type: array
                    nullable: true
                  platforms:
                    additionalProperties:
                      description: The deploy values for one platform.
                      properties:
                        model_runner:
                          enum:
                          - v1
                          - v2
                          type: string
                          description: 'For `vllm-omni`: the model runner on this
                            platform.'
                        stages:
                          description: Values that replace the stage's own. `env`
                            and `default_sampling_params` merge by key.
                          items:
                            description: Keys that are not listed here go to the stage's
                              engine as arguments.
                            properties:
                              devices:
                                maximum: 9999
                                minimum: 0
                                pattern: ^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$
                                x-kubernetes-int-or-string: true
                                description: Device numbers such as "0,1", or `cpu`.
                                  Stages that name the same number share a pod and
                                  that device. Unset, the stage has devices of its
                                  own, as many as its parallel sizes need.
                                nullable: true
                              env:
                                description: Environment variables of the stage's
                                  process, taken literally. Quote numbers and booleans.
                                type: object
                                additionalProperties:
                                  x-kubernetes-preserve-unknown-fields: true
                                  nullable: true
                                nullable: true
                              default_sampling_params:
                                description: Sampling parameters for requests that
                                  do not set them.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
                              tensor_parallel_size:
                                maximum: 1024
                                minimum: 1
                                type: integer
                                description: The number of devices that each layer
                                  is split across.
                                nullable: true
                              pipeline_parallel_size:
                                maximum: 1024
                                minimum: 1
                                type: integer
                                description: The number of groups that the layers
                                  are split into.
                                nullable: true
                              data_parallel_size:
                                maximum: 1024
                                minimum: 1
                                type: integer
                                description: The number of copies of the model inside
                                  one replica.
                                nullable: true
                              gpu_memory_utilization:
                                exclusiveMinimum: true
                                maximum: 1
                                type: number
                                description: The share of each device's memory that
                                  vLLM may plan with.
                                minimum: 0
                                nullable: true
                              max_num_seqs:
                                minimum: 1
                                type: integer
                                description: The largest number of requests in one
                                  batch.
                                nullable: true
                              stage_id:
                                description: The topology's stage that this entry
                                  sizes.
                                exclusiveMaximum: true
                                minimum: 0
                                type: integer
                                maximum: 16
                            required:
                            - stage_id
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 16
                          type: array
                          nullable: true
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .stages
                        message: give each stage_id one entry
                        rule: '!has(self.stages) || self.stages.all(s, self.stages.exists_one(t,
                          t.stage_id == s.stage_id))'
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: Overlays by platform, applied to a stage that is
                      placed on that platform.
                    maxProperties: 8
                    type: object
                    x-kubernetes-validations:
                    - rule: self.all(key, key in ['cuda', 'rocm', 'npu', 'xpu', 'musa',
                        'cpu'])
                      message: 'use one of: cuda, rocm, npu, xpu, musa, cpu'
                    nullable: true
                  dtype:
                    type: string
                    description: The data type of every stage that does not set its
                      own. In the native runtime, the pipeline-wide engine keys reach
                      `llm_ar` stages, and this and `quantization` also reach `diffusers`
                      ones.
                    nullable: true
                  quantization:
                    type: string
                    description: The quantization method of every stage that does
                      not set its own.
                    nullable: true
                  trust_remote_code:
                    type: boolean
                    description: Whether stages may run code that comes with their
                      model.
                    nullable: true
                  distributed_executor_backend:
                    type: string
                    description: The vLLM executor of every stage that does not set
                      its own.
                    nullable: true
                  enable_prefix_caching:
                    type: boolean
                    description: Prefix caching, for every stage that does not set
                      it.
                    nullable: true
                  enable_chunked_prefill:
                    type: boolean
                    description: Chunked prefill, for every stage that does not set
                      it.
                    nullable: true
                  data_parallel_size:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: The data parallel size of every stage that does not
                      set its own.
                    nullable: true
                  pipeline_parallel_size:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: The pipeline parallel size of every stage that does
                      not set its own.
                    nullable: true
                  model_runner:
                    enum:
                    - v1
                    - v2
                    type: string
                    description: 'For `vllm-omni`: its model runner. `v2` does not
                      run on `npu` or `xpu`. Default: "v1".'
                  session_mode:
                    enum:
                    - turn
                    - duplex
                    type: string
                    description: 'For `vllm-omni`: whether a session takes turns,
                      or listens while it speaks.'
                  duplex_session:
                    description: 'For `vllm-omni`: the limits of duplex sessions.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                  active_stream_window:
                    minimum: 0
                    type: integer
                    description: 'For `vllm-omni`: the most streams that stage 1 serves
                      at once, or 0 for no limit.'
                    nullable: true
                  custom_voice_dir:
                    type: string
                    description: 'For `vllm-omni`: a folder of voices, in a mounted
                      volume.'
                    nullable: true
                  edges:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 16
                    type: array
                    description: 'For `vllm-omni`: edges, as `{from: N, to: M}`, that
                      use shared memory if they name no connector.'
                    nullable: true
                type: object
                x-kubernetes-validations:
                - fieldPath: .stages
                  message: give each stage_id one entry
                  rule: '!has(self.stages) || self.stages.all(s, self.stages.exists_one(t,
                    t.stage_id == s.stage_id))'
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
              stageOverrides:
                description: Stage keys by stage id, as vLLM-Omni's `--stage-overrides`
                  takes them. They beat every deploy value, platform overlays included.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
              placement:
                description: Which hardware the stages may use.
                properties:
                  accelerators:
                    description: 'Where stages may run, in order of preference. Unset:
                      `cuda` and the platforms that the deploy spec has an overlay
                      for, then any other accelerator. `cpu` is used only when it
                      is named.'
                    items:
                      description: One kind of hardware that stages may run on, with
                        its own settings.
                      properties:
                        platform:
                          description: The kind of hardware. It selects the deploy
                            overlay and the image.
                          enum:
                          - cuda
                          - rocm
                          - npu
                          - xpu
                          - musa
                          - cpu
                          type: string
                        products:
                          description: 'The devices to use, such as `H100` or `910B3`:
                            whole names, in any letter case. Unset, any.'
                          items:
                            maxLength: 63
                            minLength: 1
                            type: string
                          maxItems: 32
                          type: array
                          nullable: true
                        minMemory:
                          minimum: 1048576
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][0-9]{1,2}| ?[kKMGTPE]i?B?|
                            ?[kKmMgGtT][iI]?[bB]| ?B)?$
                          x-kubernetes-preserve-unknown-fields: true
                          description: The least memory of each device, such as `80GB`
                            or `64Gi`.
                          nullable: true
                        deploy:
                          description: Deploy values for stages on this entry, laid
                            over `spec.deploy` as a child of `base_config` is.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        image:
                          minLength: 1
                          type: string
                          description: The runtime image, in place of the chart's
                            image for this platform.
                          nullable: true
                        podTemplate:
                          description: Merged into the pods that use this entry, such
                            as a nodeSelector or a runtimeClassName.
                          properties:
                            metadata:
                              description: Labels and annotations to add to the pod.
                              properties:
                                labels:
                                  additionalProperties:
                                    type: string
                                    nullable: true
                                  description: Labels to add.
                                  type: object
                                  nullable: true
                                annotations:
                                  additionalProperties:
                                    type: string
                                    nullable: true
                                  description: Annotations to add.
                                  type: object
                                  nullable: true
                              type: object
                              nullable: true
                            spec:
                              description: Part of a PodSpec. Containers, variables,
                                volumes and mounts merge by name or path, tolerations
                                are added, and other lists are replaced.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              nullable: true
                          type: object
                          nullable: true
                      required:
                      - platform
                      type: object
                    maxItems: 8
                    type: array
                    nullable: true
                  layout:
                    enum:
                    - ByDevice
                    - PerStage
                    - SharedClaim
                    - SinglePod
                    type: string
                    description: 'Which stages share a pod. `ByDevice`: those that
                      name a common device. `PerStage`: none, and each has devices
                      of its own. `SharedClaim`: none, and they share devices through
                      a ResourceClaim. `SinglePod`: all. Unset, it is `ByDevice`,
                      or `SinglePod` for a vLLM-Omni pipeline that cannot be split.'
                  strategy:
                    description: '`Pack` fills nodes, so that large free ones stay
                      whole. `Spread` puts replicas on different nodes. Default: "Pack".'
                    enum:
                    - Pack
                    - Spread
                    type: string
                  whenFull:
                    description: 'With no room, `Wait` creates no pod. `Provision`
                      creates unpinned ones for a cluster autoscaler. Default: "Wait".'
                    enum:
                    - Wait
                    - Provision
                    type: string
                  provisionTimeoutSeconds:
                    description: 'How long `Provision` may hold some of a pipeline''s
                      devices while it waits for the rest. Default: 900.'
                    maximum: 86400
                    minimum: 5
                    type: integer
                    nullable: true
                  lostNodeSeconds:
                    description: 'How long a node may be marked not ready before its
                      stages are placed again. Default: 10.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                type: object
                nullable: true
              stages:
                description: The Kubernetes side of each stage, by name.
                items:
                  description: The Kubernetes settings of one stage.
                  properties:
                    name:
                      description: The topology's `model_stage` that this entry is
                        for.
                      maxLength: 40
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      type: string
                    accelerators:
                      description: In place of `placement.accelerators`. A stage that
                        has its own gets its own pod.
                      items:
                        description: One kind of hardware that stages may run on,
                          with its own settings.
                        properties:
                          platform:
                            description: The kind of hardware. It selects the deploy
                              overlay and the image.
                            enum:
                            - cuda
                            - rocm
                            - npu
                            - xpu
                            - musa
                            - cpu
                            type: string
                          products:
                            description: 'The devices to use, such as `H100` or `910B3`:
                              whole names, in any letter case. Unset, any.'
                            items:
                              maxLength: 63
                              minLength: 1
                              type: string
                            maxItems: 32
                            type: array
                            nullable: true
                          minMemory:
                            minimum: 1048576
                            pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][0-9]{1,2}| ?[kKMGTPE]i?B?|
                              ?[kKmMgGtT][iI]?[bB]| ?B)?$
                            x-kubernetes-preserve-unknown-fields: true
                            description: The least memory of each device, such as
                              `80GB` or `64Gi`.
                            nullable: true
                          deploy:
                            description: Deploy values for stages on this entry, laid
                              over `spec.deploy` as a child of `base_config` is.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          image:
                            minLength: 1
                            type: string
                            description: The runtime image, in place of the chart's
                              image for this platform.
                            nullable: true
                          podTemplate:
                            description: Merged into the pods that use this entry,
                              such as a nodeSelector or a runtimeClassName.
                            properties:
                              metadata:
                                description: Labels and annotations to add to the
                                  pod.
                                properties:
                                  labels:
                                    additionalProperties:
                                      type: string
                                      nullable: true
                                    description: Labels to add.
                                    type: object
                                    nullable: true
                                  annotations:
                                    additionalProperties:
                                      type: string
                                      nullable: true
                                    description: Annotations to add.
                                    type: object
                                    nullable: true
                                type: object
                                nullable: true
                              spec:
                                description: Part of a PodSpec. Containers, variables,
                                  volumes and mounts merge by name or path, tolerations
                                  are added, and other lists are replaced.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
                            type: object
                            nullable: true
                        required:
                        - platform
                        type: object
                      maxItems: 8
                      type: array
                      nullable: true
                    weightsSize:
                      minimum: 1048576
                      pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][0-9]{1,2}| ?[kKMGTPE]i?B?|
                        ?[kKmMgGtT][iI]?[bB]| ?B)?$
                      x-kubernetes-preserve-unknown-fields: true
                      description: The size of the stage's weights before they are
                        split across devices, such as `60GB`, in place of the size
                        that Omnistage knows. A device that is too small for its share
                        is never chosen.
                      nullable: true
                    resources:
                      description: CPU, memory and other resources. Devices follow
                        from the deploy spec, and do not belong here. CPU, memory
                        and ephemeral storage that are not set get a request that
                        follows from the weights.
                      properties:
                        requests:
                          additionalProperties:
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: What the container is guaranteed, and what
                            placement counts.
                          type: object
                          nullable: true
                        limits:
                          additionalProperties:
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: What the container may not exceed. Files in
                            /dev/shm count as memory.
                          type: object
                          nullable: true
                      type: object
                      nullable: true
                    podTemplate:
                      description: Merged into this stage's pods, after every other
                        template. The container is named `stage`.
                      properties:
                        metadata:
                          description: Labels and annotations to add to the pod.
                          properties:
                            labels:
                              additionalProperties:
                                type: string
                                nullable: true
                              description: Labels to add.
                              type: object
                              nullable: true
                            annotations:
                              additionalProperties:
                                type: string
                                nullable: true
                              description: Annotations to add.
                              type: object
                              nullable: true
                          type: object
                          nullable: true
                        spec:
                          description: Part of a PodSpec. Containers, variables, volumes
                            and mounts merge by name or path, tolerations are added,
                            and other lists are replaced.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      type: object
                      nullable: true
                    autoscaling:
                      description: Scales this native stage, and those that share
                        its pod, by its load.
                      properties:
                        minReplicas:
                          description: 'With 0, its devices are freed once the pipeline
                            has been idle for `idleSeconds`. Default: 1.'
                          maximum: 256
                          minimum: 0
                          type: integer
                          nullable: true
                        maxReplicas:
                          description: The most that it is scaled up to.
                          maximum: 256
                          minimum: 1
                          type: integer
                        queueWaitSeconds:
                          description: 'The mean wait for a turn above which replicas
                            are added. Default: 0.5.'
                          exclusiveMinimum: true
                          maximum: 86400
                          type: number
                          minimum: 0
                          nullable: true
                        scaleDownSeconds:
                          description: 'How long fewer replicas must have been enough
                            before any is removed. Default: 300.'
                          maximum: 86400
                          minimum: 5
                          type: integer
                          nullable: true
                        idleSeconds:
                          description: 'How long the pipeline must have had no request
                            before this goes to a `minReplicas` of 0. Default: 900.'
                          maximum: 604800
                          minimum: 5
                          type: integer
                          nullable: true
                      required:
                      - maxReplicas
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .minReplicas
                        message: minReplicas is above maxReplicas; lower the one or
                          raise the other
                        rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                      nullable: true
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                nullable: true
              replicas:
                description: 'The number of cells, each a whole vLLM-Omni server.
                  Native stages have `num_replicas` instead. Default: 1.'
                maximum: 256
                minimum: 0
                type: integer
                nullable: true
              autoscaling:
                description: Scales the cells by their load. Native stages each have
                  their own, in `stages`.
                properties:
                  minReplicas:
                    description: 'With 0, its devices are freed once the pipeline
                      has been idle for `idleSeconds`. Default: 1.'
                    maximum: 256
                    minimum: 0
                    type: integer
                    nullable: true
                  maxReplicas:
                    description: The most that it is scaled up to.
                    maximum: 256
                    minimum: 1
                    type: integer
                  queueWaitSeconds:
                    description: 'The mean wait for a turn above which replicas are
                      added. Default: 0.5.'
                    exclusiveMinimum: true
                    maximum: 86400
                    type: number
                    minimum: 0
                    nullable: true
                  scaleDownSeconds:
                    description: 'How long fewer replicas must have been enough before
                      any is removed. Default: 300.'
                    maximum: 86400
                    minimum: 5
                    type: integer
                    nullable: true
                  idleSeconds:
                    description: 'How long the pipeline must have had no request before
                      this goes to a `minReplicas` of 0. Default: 900.'
                    maximum: 604800
                    minimum: 5
                    type: integer
                    nullable: true
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - fieldPath: .minReplicas
                  message: minReplicas is above maxReplicas; lower the one or raise
                    the other
                  rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                nullable: true
              suspend:
                description: 'Drain and stop every pod, which frees the devices. The
                  Service and the counts of replicas stay. Default: false.'
                type: boolean
                nullable: true
              rollout:
                description: How a change reaches the running pods.
                properties:
                  whenNoRoom:
                    description: 'What to do when a change can be made only by stopping
                      a stage''s last ready replica first. `Wait` goes on serving
                      as before, and says so in the status. `Replace` makes the change,
                      with downtime. Default: "Wait".'
                    enum:
                    - Wait
                    - Replace
                    type: string
                  deadlineSeconds:
                    maximum: 604800
                    minimum: 10
                    type: integer
                    description: How long new pods may take to turn ready before the
                      pipeline goes back to the spec that last served. Unset, it follows
                      from `startupTimeoutSeconds`.
                    nullable: true
                  nodeDrainTimeoutSeconds:
                    description: 'How long the last ready replica of a stage or a
                      gateway may hold a drain of its node, counted from the cordon.
                      After that it may be evicted, even if no replacement is ready.
                      With 0, the pipeline has no PodDisruptionBudget. Default: 600.'
                    maximum: 604800
                    minimum: 0
                    type: integer
                    nullable: true
                type: object
                nullable: true
              timeouts:
                description: How long the pods drain, stall and queue. A change replaces
                  them.
                properties:
                  drainSeconds:
                    description: 'How long a stopping stage, cell or gateway goes
                      on serving its open requests. Default: 60.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                  videoDrainSeconds:
                    description: 'How long a stopping pod waits for its video jobs
                      to end and to be fetched. Default: 600.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                  stallSeconds:
                    description: 'How long an engine that has work may make no progress
                      before it is restarted. Each token, chunk or denoising step
                      is progress. Default: 300.'
                    maximum: 86400
                    minimum: 2
                    type: integer
                    nullable: true
                  queueSeconds:
                    description: 'The longest wait for its turn that a request is
                      admitted to. Beyond it the answer is 429. Default: 30.'
                    maximum: 86400
                    minimum: 1
                    type: integer
                    nullable: true
                type: object
                nullable: true
              tracing:
                description: Where OpenTelemetry traces are sent. A change replaces
                  the pods.
                properties:
                  endpoint:
                    description: The base URL of an OTLP/HTTP collector, such as `http://collector.monitoring:4318`.
                    maxLength: 2048
                    pattern: ^https?://[^\s/@?#]+(/[^\s?#]*)?$
                    type: string
                  sampleRatio:
                    description: 'The share of requests that are traced, among those
                      whose client has not decided that. Default: 1.'
                    maximum: 1
                    minimum: 0
                    type: number
                    nullable: true
                required:
                - endpoint
                type: object
                nullable: true
              rdmaResource:
                maxLength: 317
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
                description: The extended resource that gives a pod an RDMA device,
                  such as `rdma/hca_shared_devices_a`. A network connector that `deploy`
                  names then uses RDMA, and otherwise TCP.
                nullable: true
              voices:
                description: Where uploaded voices are kept. Unset, uploads are refused.
                  For `vllm-omni` only.
                properties:
                  claimName:
                    description: A PersistentVolumeClaim. Cells on different nodes
                      need one that is ReadWriteMany.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - claimName
                type: object
                nullable: true
              podTemplate:
                description: Merged into every stage pod. The container is named `stage`.
                properties:
                  metadata:
                    description: Labels and annotations to add to the pod.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                          nullable: true
                        description: Labels to add.
                        type: object
                        nullable: true
                      annotations:
                        additionalProperties:
                          type: string
                          nullable: true
                        description: Annotations to add.
                        type: object
                        nullable: true
                    type: object
                    nullable: true
                  spec:
                    description: Part of a PodSpec. Containers, variables, volumes
                      and mounts merge by name or path, tolerations are added, and
                      other lists are replaced.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                type: object
                nullable: true
              modelCache:
                description: Where downloaded models are kept.
                properties:
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: A PersistentVolumeClaim, mounted at /models, that
                      keeps downloads in its `hub` folder. Unset, each pod downloads
                      for itself.
                    nullable: true
                  offline:
                    description: 'Never call the hub: a model that is not in the cache
                      fails at once. Default: false.'
                    type: boolean
                    nullable: true
                type: object
                nullable: true
              hubTokenSecret:
                description: The Hugging Face token, for gated and private models.
                properties:
                  name:
                    description: A Secret in the pipeline's namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  key:
                    description: 'The key inside the Secret. Default: "token".'
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                    nullable: true
                required:
                - name
                type: object
                nullable: true
              priorityClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: The PriorityClass of the stage and gateway pods.
                nullable: true
              startupTimeoutSeconds:
                description: 'How long a pod may take to download, load and warm up
                  before it is restarted. Default: 1800.'
                maximum: 86400
                minimum: 10
                type: integer
                nullable: true
              gateway:
                description: The OpenAI-compatible front end.
                properties:
                  replicas:
                    description: 'The number of gateway pods. Default: 1.'
                    maximum: 256
                    minimum: 1
                    type: integer
                    nullable: true
                  resources:
                    description: The gateway container's resources. Its memory budget
                      follows the memory limit. Unset, it requests 100m of CPU and
                      448Mi of memory, with a limit of 1472Mi. In front of cells,
                      those are 256Mi and 512Mi.
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        description: What the container is guaranteed, and what placement
                          counts.
                        type: object
                        nullable: true
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        description: What the container may not exceed. Files in /dev/shm
                          count as memory.
                        type: object
                        nullable: true
                    type: object
                    nullable: true
                  podTemplate:
                    description: Merged into the gateway's pods. The container is
                      named `gateway`.
                    properties:
                      metadata:
                        description: Labels and annotations to add to the pod.
                        properties:
                          labels:
                            additionalProperties:
                              type: string
                              nullable: true
                            description: Labels to add.
                            type: object
                            nullable: true
                          annotations:
                            additionalProperties:
                              type: string
                              nullable: true
                            description: Annotations to add.
                            type: object
                            nullable: true
                        type: object
                        nullable: true
                      spec:
                        description: Part of a PodSpec. Containers, variables, volumes
                          and mounts merge by name or path, tolerations are added,
                          and other lists are replaced.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                    type: object
                    nullable: true
                  service:
                    description: The Service in front of the gateway. It has the pipeline's
                      name, and listens on port 8000.
                    properties:
                      type:
                        description: 'The Service''s type. Default: "ClusterIP".'
                        enum:
                        - ClusterIP
                        - NodePort
                        - LoadBalancer
                        type: string
                      annotations:
                        additionalProperties:
                          type: string
                          nullable: true
                        description: The Service's annotations.
                        type: object
                        nullable: true
                    type: object
                    nullable: true
                  modelAliases:
                    description: Other names that clients may send as `model`, such
                      as `tts-1` or `whisper-1`. A change restarts no stage.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                    nullable: true
                  playground:
                    description: 'Whether the gateway serves a page at `/` for trying
                      the pipeline. `omnistage run` always does. Default: false.'
                    type: boolean
                    nullable: true
                  mediaHosts:
                    description: The hosts from which media URLs are fetched, in lower
                      case. `cdn.example.com` allows http and https on their own ports,
                      and `minio.storage:9000` only that port. `*.example.com` allows
                      every name that ends in `.example.com`. Unset, the gateway takes
                      only data in the request.
                    items:
                      maxLength: 259
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\])(:[1-9][0-9]{0,4})?$
                      type: string
                    maxItems: 64
                    type: array
                    nullable: true
                  corsOrigins:
                    description: The origins of the web pages that may call the API
                      from a browser, such as `https://app.example.com`, `http://localhost:3000`
                      or `https://*.example.com`. `*` allows every page. Unset, no
                      other site may.
                    items:
                      maxLength: 300
                      pattern: ^(\*|[a-z][-+.a-z0-9]*://([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\])(:[1-9][0-9]{0,4})?)$
                      type: string
                    maxItems: 64
                    type: array
                    nullable: true
                  apiKeySecret:
                    description: The keys that clients may send as a bearer token,
                      one to a line. A change to the Secret takes effect with no restart.
                      Unset, no key is asked for.
                    properties:
                      name:
                        description: A Secret in the pipeline's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      key:
                        description: 'The key inside the Secret. Default: "token".'
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                        nullable: true
                    required:
                    - name
                    type: object
                    nullable: true
                  allowFrom:
                    description: The clients that the pipeline's NetworkPolicy admits,
                      each as an entry of a rule's `from`. Unset, the namespace's
                      own policies decide, and if it has none, everyone may connect.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                    nullable: true
                  maxRequests:
                    description: 'The requests that one gateway pod has open at a
                      time. Beyond that the answer is 429. Default: 2048.'
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    nullable: true
                  wakeSeconds:
                    description: 'How long a request is held for a stage that is waking
                      from zero, before the answer is 503. Default: 120.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                type: object
                nullable: true
            required:
            - model
            type: object
            x-kubernetes-validations:
            - fieldPath: .model
              message: a model cannot be fetched from a URL; use a hub id, or a path
                in a mounted volume
              rule: (!self.model.matches('^ *[A-Za-z][-+.A-Za-z0-9]*:/')) || !(!oldSelf.model.matches('^
                *[A-Za-z][-+.A-Za-z0-9]*:/'))
            - fieldPath: .topology
              message: a model cannot be fetched from a URL; use a hub id, or a path
                in a mounted volume
              rule: (!has(self.topology) || self.topology.stages.all(s, !has(s.model)
                || !s.model.matches('^ *[A-Za-z][-+.A-Za-z0-9]*:/'))) || !(!has(oldSelf.topology)
                || oldSelf.topology.stages.all(s, !has(s.model) || !s.model.matches('^
                *[A-Za-z][-+.A-Za-z0-9]*:/')))
            - fieldPath: .pipeline
              message: set pipeline or topology, not both
              rule: '!has(self.pipeline) || !has(self.topology)'
            - fieldPath: .pipeline
              message: 'name a pipeline that `omnistage catalog` lists, or write a
                topology, or set runtime: vllm-omni'
              rule: has(self.pipeline) || has(self.topology) || has(self.runtime)
                && self.runtime == 'vllm-omni'
            - fieldPath: .runtime
              message: the catalogue's pipelines run on vllm-omni; remove runtime,
                or write a topology
              rule: '!has(self.pipeline) || !has(self.runtime) || self.runtime !=
                ''native'''
            - fieldPath: .topology.stages
              message: name the engine; llm_generation has no default
              rule: '!has(self.topology) || has(self.runtime) && self.runtime == ''vllm-omni''
                || self.topology.stages.all(s, s.execution_type != ''llm_generation''
                || has(s.engine))'
            - fieldPath: .deploy.stages
              message: every stage_id must be one of spec.topology.stages
              rule: '!has(self.topology) || !has(self.deploy) || !has(self.deploy.stages)
                || self.deploy.stages.all(s, s.stage_id < size(self.topology.stages))'
            - fieldPath: .stages
              message: every name must be a model_stage of spec.topology.stages
              rule: '!has(self.topology) || !has(self.stages) || self.stages.all(s,
                self.topology.stages.exists(t, t.model_stage == s.name))'
            - fieldPath: .stages
              message: give each name one entry
              rule: '!has(self.stages) || self.stages.all(s, self.stages.exists_one(t,
                t.name == s.name))'
            - fieldPath: .replicas
              message: only the vllm-omni runtime has this; set num_replicas in spec.deploy.stages
              rule: '!has(self.topology) || has(self.runtime) && self.runtime == ''vllm-omni''
                || !has(self.replicas) || self.replicas == 1'
            - fieldPath: .voices
              message: only the vllm-omni runtime has this; native stages take no
                uploaded voices, so remove it
              rule: '!has(self.topology) || has(self.runtime) && self.runtime == ''vllm-omni''
                || !has(self.voices)'
            - fieldPath: .autoscaling
              message: only the vllm-omni runtime has this; set it on the entries
                of spec.stages
              rule: '!has(self.topology) || has(self.runtime) && self.runtime == ''vllm-omni''
                || !has(self.autoscaling)'
          status:
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              observedRestart:
                type: string
                description: The value of the annotation omnistage.io/restart that
                  this status describes.
              conditions:
                description: Accepted, Placed, Ready, Progressing, Degraded and UpToDate.
                items:
                  properties:
                    type:
                      description: Accepted, Placed, Ready, Progressing, Degraded
                        or UpToDate.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word from a closed set.
                      type: string
                    message:
                      description: Why, and what to do next.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this condition
                        describes.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              url:
                type: string
                description: The OpenAI base URL inside the cluster.
              revision:
                type: string
                description: The revision that last became ready.
              rollout:
                properties:
                  readyReplicas:
                    description: 'The most new replicas that have been ready at once.
                      Each further one starts the count again. Default: 0.'
                    type: integer
                  seconds:
                    description: 'The time that new pods had spent starting before
                      `since`. Default: 0.'
                    type: integer
                  since:
                    type: string
                    description: When the count last went on. Unset while no new pod
                      is starting.
                    format: date-time
                  rolledBack:
                    type: string
                    description: Why the change was given up. The spec that last served
                      is in force until the next edit or restart.
                type: object
                description: How the change that is under way stands against its deadline.
              readyPods:
                type: string
                description: Ready stage pods, out of those wanted.
              accelerators:
                type: string
                description: The devices held, by platform.
              pods:
                description: The stage pods, and where they are.
                items:
                  properties:
                    name:
                      description: The pod's name.
                      type: string
                    stage:
                      description: The stage that it runs, or the first of several.
                      type: string
                    node:
                      description: The node that it is pinned to.
                      type: string
                    platform:
                      description: The platform that it uses.
                      type: string
                    devices:
                      description: The number of devices that it holds, or shares
                        through a claim.
                      type: integer
                    ready:
                      description: Whether it has loaded and warmed up.
                      type: boolean
                    why:
                      description: Why it is on that node.
                      type: string
                  required:
                  - name
                  - stage
                  - node
                  - platform
                  - devices
                  - ready
                  type: object
                type: array
              warnings:
                description: What is allowed, but may not be what was meant.
                items:
                  type: string
                type: array
              wiring:
                description: What Omnistage changed in the deploy spec to suit where
                  the pods are.
                items:
                  type: string
                type: array
              failures:
                description: The latest failures of cells, oldest first.
                items:
                  properties:
                    cell:
                      description: The cell that failed.
                      type: string
                    uid:
                      description: Its head's, since a later cell may have the same
                        name.
                      type: string
                    pod:
                      description: The member at fault.
                      type: string
                    stage:
                      description: The stage that the member ran, or the first of
                        several.
                      type: string
                    node:
                      description: The member's node.
                      type: string
                    reason:
                      description: Why it failed, in one word from a closed set.
                      type: string
                    exitCode:
                      type: integer
                      description: That of its container, if that exited.
                    message:
                      description: Why, and what to do next.
                      type: string
                    log:
                      description: The last lines that it logged.
                      type: string
                    time:
                      description: When it failed.
                      format: date-time
                      type: string
                    replaceAt:
                      type: string
                      description: When the cell's pods are replaced. Unset, they
                        restart where they are.
                      format: date-time
                    observedGeneration:
                      description: The generation of the spec at the time.
                      type: integer
                  required:
                  - cell
                  - uid
                  - pod
                  - stage
                  - node
                  - reason
                  - message
                  - time
                  - observedGeneration
                  type: object
                type: array
              refusals:
                description: Nodes that placement avoids for a while, because a pod
                  pinned there was refused.
                items:
                  properties:
                    stage:
                      description: The stage whose pod was refused.
                      type: string
                    node:
                      description: The node that the pod was pinned to.
                      type: string
                    message:
                      description: What the scheduler or the kubelet said.
                      type: string
                    until:
                      description: When the node is tried again.
                      format: date-time
                      type: string
                  required:
                  - stage
                  - node
                  - message
                  - until
                  type: object
                type: array
            type: object
            description: What the operator last saw.
        x-kubernetes-validations:
        - rule: has(self.status) || !self.spec.model.matches('^ *[A-Za-z][-+.A-Za-z0-9]*:/')
          message: a model cannot be fetched from a URL; use a hub id, or a path in
            a mounted volume
          fieldPath: .spec.model
        - rule: has(self.status) || !has(self.spec.topology) || self.spec.topology.stages.all(s,
            !has(s.model) || !s.model.matches('^ *[A-Za-z][-+.A-Za-z0-9]*:/'))
          message: a model cannot be fetched from a URL; use a hub id, or a path in
            a mounted volume
          fieldPath: .spec.topology

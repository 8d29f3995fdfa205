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
            description: The desired state.
            properties:
              model:
                description: The model, as a Hugging Face hub id or as an absolute
                  path in a mounted volume. A stage may name its own model.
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
                description: The name that clients send as `model`. If unset, it is
                  the value of `model`.
                nullable: true
              runtime:
                enum:
                - native
                - vllm-omni
                type: string
                description: The software that runs the stages. If unset, it is `vllm-omni`
                  for a `pipeline`, and `native` for a `topology`.
              pipeline:
                maxLength: 256
                minLength: 1
                type: string
                description: 'One of vLLM-Omni''s pipelines, which `omnistage catalog`
                  lists. If `runtime: vllm-omni` is set, it may also be another name
                  or be unset. The stages are then taken from `deploy`.'
                nullable: true
              topology:
                description: The model's stages, and the edges between them. Set either
                  this or `pipeline`.
                properties:
                  stages:
                    description: The stages. Each must come after its input stages.
                    items:
                      description: One stage of a topology.
                      properties:
                        stage_id:
                          description: The stage's position in the list, counted from
                            0.
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 16
                        model_stage:
                          description: The stage's name. It is used in `spec.stages`,
                            in the names of objects and in metrics.
                          maxLength: 40
                          pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                          type: string
                        execution_type:
                          description: 'The kind of model: `llm_ar` for an autoregressive
                            model, `diffusion` for a diffusion pipeline or parts of
                            one, and `llm_generation` for any other.'
                          enum:
                          - llm_ar
                          - llm_generation
                          - diffusion
                          type: string
                        engine:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: 'The engine that runs the model: `vllm` (the
                            default for `llm_ar`), `diffusers` (the default for `diffusion`),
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
                          description: This stage's own model, instead of `spec.model`.
                            It is a hub id, or a path in a mounted volume.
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
                          description: 'The type of the stage''s input. A request
                            enters the pipeline at the first stage that takes its
                            type of input. Default: "messages".'
                          enum:
                          - messages
                          - audio
                          - text
                          - codes
                          - prompt
                          - latents
                          type: string
                        input_sources:
                          description: The ids of the earlier stages whose output
                            this stage takes. In `vllm-omni`, that is always the previous
                            stage.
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
                          description: The type of output that clients receive from
                            this stage. A request ends at the first final stage that
                            has the type of output that it asks for.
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
                          description: The processor that builds this stage's prompts
                            from its input. It is a built-in name, or a dotted path.
                          nullable: true
                        async_chunk_process_next_stage_input_func:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The processor that converts this stage's streamed
                            output into chunks for each downstream stage.
                          nullable: true
                        custom_process_next_stage_input_func:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: The processor that converts this stage's whole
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
                  message: 'one of the stages has no input stage; in a chain, stage
                    N has input_sources: [N-1]'
                  rule: self.stages.all(s, s.stage_id == 0 || has(s.input_sources)
                    && size(s.input_sources) > 0 || self.stages.exists(t, has(t.input_sources)
                    && size(t.input_sources) > 1 && s.stage_id in t.input_sources))
                - fieldPath: .stages
                  message: 'the last stage needs final_output: true and a final_output_type'
                  rule: size(self.stages) == 0 || has(self.stages[size(self.stages)
                    - 1].final_output_type)
                nullable: true
              deploy:
                description: How the stages are sized and connected, in the format
                  of vLLM-Omni's deploy files. If unset, the pipeline's default deploy
                  file is used.
                properties:
                  base_config:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: 'For `vllm-omni`: a deploy file that vLLM-Omni ships,
                      into which these values are merged. `omnistage catalog --files`
                      lists the files.'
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
                    description: 'Whether a stage starts on the first chunk from its
                      input stage. If false, it waits for the last chunk. Default:
                      true.'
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
                            If unset, it uses shared memory inside a pod, and TCP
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
                    description: The connectors, by the alias with which stages refer
                      to them.
                    maxProperties: 16
                    type: object
                    nullable: true
                  stages:
                    description: The sizing of each stage.
                    items:
                      description: A stage's entry in a deploy file. Keys that are
                        not listed here are passed to the stage's engine.
                      properties:
                        devices:
                          maximum: 9999
                          minimum: 0
                          pattern: ^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$
                          x-kubernetes-int-or-string: true
                          description: Device numbers such as "0,1", or `cpu`. Stages
                            that name the same number share a pod and that device.
                            If unset, the stage gets as many devices of its own as
                            its parallel sizes need.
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
                          description: The fraction of each device's memory that vLLM
                            may use.
                          minimum: 0
                          nullable: true
                        max_num_seqs:
                          minimum: 1
                          type: integer
                          description: The largest number of requests in one batch.
                          nullable: true
                        stage_id:
                          description: The id of the stage that this entry is for.
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 16
                        num_replicas:
                          maximum: 256
                          minimum: 1
                          type: integer
                          description: 'The number of replicas. `kubectl scale` on
                            the OmniStage overrides it until this field is next changed.
                            Default: 1.'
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
                          description: Values that replace each stage's own. `env`
                            and `default_sampling_params` are merged by key.
                          items:
                            description: A stage's entry in an overlay. Keys that
                              are not listed here are passed to the stage's engine.
                            properties:
                              devices:
                                maximum: 9999
                                minimum: 0
                                pattern: ^(cpu| *[0-9]{1,4} *(, *[0-9]{1,4} *)*)$
                                x-kubernetes-int-or-string: true
                                description: Device numbers such as "0,1", or `cpu`.
                                  Stages that name the same number share a pod and
                                  that device. If unset, the stage gets as many devices
                                  of its own as its parallel sizes need.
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
                                description: The fraction of each device's memory
                                  that vLLM may use.
                                minimum: 0
                                nullable: true
                              max_num_seqs:
                                minimum: 1
                                type: integer
                                description: The largest number of requests in one
                                  batch.
                                nullable: true
                              stage_id:
                                description: The id of the stage that this entry is
                                  for.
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
                    description: Overlays by platform. An overlay applies to the stages
                      that are placed on its platform.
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
                      own. In the native runtime, `llm_ar` stages inherit all the
                      pipeline-wide engine keys, and `diffusers` stages inherit only
                      this and `quantization`.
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
                    description: Whether prefix caching is enabled in every stage
                      that does not set it.
                    nullable: true
                  enable_chunked_prefill:
                    type: boolean
                    description: Whether chunked prefill is enabled in every stage
                      that does not set it.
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
                    description: 'For `vllm-omni`: the model runner. `v2` does not
                      run on `npu` or `xpu`. Default: "v1".'
                  session_mode:
                    enum:
                    - turn
                    - duplex
                    type: string
                    description: 'For `vllm-omni`: whether a session is turn-based,
                      or takes input while it produces output (duplex).'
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
                description: Deploy settings for each stage, by stage id, in the format
                  of vLLM-Omni's `--stage-overrides`. They take precedence over every
                  deploy value, including those of platform overlays.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
              placement:
                description: Which hardware the stages may use.
                properties:
                  accelerators:
                    description: The hardware that stages may run on, in order of
                      preference. If unset, `cuda` and the platforms that the deploy
                      spec has an overlay for come first, and then any other accelerator.
                      `cpu` is used only if it is listed.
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
                          description: The device models to use, such as `H100` or
                            `910B3`. Each must be a whole name, in any letter case.
                            If unset, any model may be used.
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
                          description: The minimum memory of each device, such as
                            `80GB` or `64Gi`.
                          nullable: true
                        deploy:
                          description: Deploy values for the stages that run on this
                            entry. They are merged into `spec.deploy` in the way that
                            a deploy file is merged into its `base_config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        image:
                          minLength: 1
                          type: string
                          description: The runtime image to use instead of the Helm
                            chart's image for this platform.
                          nullable: true
                        podTemplate:
                          description: A template that is merged into the pods that
                            use this entry, for example to set a nodeSelector or a
                            runtimeClassName.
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
                    description: Which stages share a pod. With `ByDevice`, stages
                      that name the same device share one. With `PerStage`, each stage
                      has its own pod and devices. With `SharedClaim`, each stage
                      has its own pod, and the pods share devices through a ResourceClaim.
                      With `SinglePod`, all stages share one. If unset, it is `ByDevice`,
                      or `SinglePod` for a vLLM-Omni pipeline that cannot be split.
                  strategy:
                    description: 'How nodes are chosen. `Pack` fills the nodes that
                      are in use (bin packing), so that others stay free for large
                      pods. `Spread` puts replicas on different nodes. Default: "Pack".'
                    enum:
                    - Pack
                    - Spread
                    type: string
                  whenFull:
                    description: 'What to do when the cluster has too little capacity.
                      `Wait` creates no pod. `Provision` creates unpinned pods, so
                      that a cluster autoscaler adds nodes. Default: "Wait".'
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
                    description: 'How long a node may be NotReady before its stages
                      are placed on other nodes. Default: 10.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                  movable:
                    description: 'Whether a replica may be moved to another node,
                      so that a waiting pipeline fits (defragmentation). The new replica
                      is ready before the old one drains. Default: true.'
                    type: boolean
                    nullable: true
                type: object
                nullable: true
              stages:
                description: The Kubernetes settings of individual stages, by name.
                items:
                  description: The Kubernetes settings of one stage.
                  properties:
                    name:
                      description: The `model_stage` of the stage that this entry
                        is for.
                      maxLength: 40
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]*$
                      type: string
                    accelerators:
                      description: The hardware that this stage may run on, instead
                        of `placement.accelerators`. A stage that sets this gets its
                        own pod.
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
                            description: The device models to use, such as `H100`
                              or `910B3`. Each must be a whole name, in any letter
                              case. If unset, any model may be used.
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
                            description: The minimum memory of each device, such as
                              `80GB` or `64Gi`.
                            nullable: true
                          deploy:
                            description: Deploy values for the stages that run on
                              this entry. They are merged into `spec.deploy` in the
                              way that a deploy file is merged into its `base_config`.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          image:
                            minLength: 1
                            type: string
                            description: The runtime image to use instead of the Helm
                              chart's image for this platform.
                            nullable: true
                          podTemplate:
                            description: A template that is merged into the pods that
                              use this entry, for example to set a nodeSelector or
                              a runtimeClassName.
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
                        split across devices, such as `60GB`. It replaces Omnistage's
                        own figure. A device that is too small for its part of the
                        weights is never chosen.
                      nullable: true
                    resources:
                      description: The stage's CPU, memory and other resources. Do
                        not list devices here, since the deploy spec determines them.
                        If CPU, memory or ephemeral storage is unset, its request
                        is derived from the size of the weights.
                      properties:
                        requests:
                          additionalProperties:
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: The resources that the container is guaranteed.
                            Placement counts these.
                          type: object
                          nullable: true
                        limits:
                          additionalProperties:
                            minimum: 0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          description: The resources that the container may not exceed.
                            Files in /dev/shm count as memory.
                          type: object
                          nullable: true
                      type: object
                      nullable: true
                    podTemplate:
                      description: A template that is merged into this stage's pods,
                        after every other template. The container is named `stage`.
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
                      description: Scales this native stage by its load, together
                        with the stages that share its pod.
                      properties:
                        minReplicas:
                          description: 'The minimum number of replicas. If it is 0,
                            the devices are freed once the pipeline has been idle
                            for `idleSeconds`. Default: 1.'
                          maximum: 256
                          minimum: 0
                          type: integer
                          nullable: true
                        maxReplicas:
                          description: The maximum number of replicas.
                          maximum: 256
                          minimum: 1
                          type: integer
                        queueWaitSeconds:
                          description: 'The mean queue wait above which replicas are
                            added. Default: 0.5.'
                          exclusiveMinimum: true
                          maximum: 86400
                          type: number
                          minimum: 0
                          nullable: true
                        scaleDownSeconds:
                          description: 'How long the load must stay low enough for
                            fewer replicas, before a replica is removed. Default:
                            300.'
                          maximum: 86400
                          minimum: 5
                          type: integer
                          nullable: true
                        idleSeconds:
                          description: 'How long the pipeline must have had no request
                            before it is scaled to zero. It applies only if `minReplicas`
                            is 0. Default: 900.'
                          maximum: 604800
                          minimum: 5
                          type: integer
                          nullable: true
                      required:
                      - maxReplicas
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .minReplicas
                        message: minReplicas is above maxReplicas; lower minReplicas
                          or raise maxReplicas
                        rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                      nullable: true
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                nullable: true
              replicas:
                description: 'The number of cells. Each is a complete vLLM-Omni server.
                  Native stages use `num_replicas` instead. Default: 1.'
                maximum: 256
                minimum: 0
                type: integer
                nullable: true
              autoscaling:
                description: Scales the number of cells by their load. For native
                  stages, set `autoscaling` in `stages`.
                properties:
                  minReplicas:
                    description: 'The minimum number of replicas. If it is 0, the
                      devices are freed once the pipeline has been idle for `idleSeconds`.
                      Default: 1.'
                    maximum: 256
                    minimum: 0
                    type: integer
                    nullable: true
                  maxReplicas:
                    description: The maximum number of replicas.
                    maximum: 256
                    minimum: 1
                    type: integer
                  queueWaitSeconds:
                    description: 'The mean queue wait above which replicas are added.
                      Default: 0.5.'
                    exclusiveMinimum: true
                    maximum: 86400
                    type: number
                    minimum: 0
                    nullable: true
                  scaleDownSeconds:
                    description: 'How long the load must stay low enough for fewer
                      replicas, before a replica is removed. Default: 300.'
                    maximum: 86400
                    minimum: 5
                    type: integer
                    nullable: true
                  idleSeconds:
                    description: 'How long the pipeline must have had no request before
                      it is scaled to zero. It applies only if `minReplicas` is 0.
                      Default: 900.'
                    maximum: 604800
                    minimum: 5
                    type: integer
                    nullable: true
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - fieldPath: .minReplicas
                  message: minReplicas is above maxReplicas; lower minReplicas or
                    raise maxReplicas
                  rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                nullable: true
              suspend:
                description: 'If true, every pod is drained and stopped, which frees
                  the devices. The Service and the numbers of replicas are kept. Default:
                  false.'
                type: boolean
                nullable: true
              rollout:
                description: How the running pods are replaced after a change.
                properties:
                  whenNoRoom:
                    description: 'What to do when there is capacity for a change only
                      if a stage''s last ready replica is stopped first. `Wait` keeps
                      the old pods serving, and reports that in the status. `Replace`
                      makes the change, with downtime. Default: "Wait".'
                    enum:
                    - Wait
                    - Replace
                    type: string
                  deadlineSeconds:
                    maximum: 604800
                    minimum: 10
                    type: integer
                    description: 'The progress deadline: how long new pods may take
                      to become ready before the pipeline is rolled back to its last
                      known good spec. If unset, it is derived from `startupTimeoutSeconds`.'
                    nullable: true
                  nodeDrainTimeoutSeconds:
                    description: 'How long the last ready replica of a stage or a
                      gateway may block a drain of its node, counted from when the
                      node was cordoned. After that it may be evicted, even if no
                      replacement is ready. If it is 0, the pipeline has no PodDisruptionBudget.
                      Default: 600.'
                    maximum: 604800
                    minimum: 0
                    type: integer
                    nullable: true
                type: object
                nullable: true
              timeouts:
                description: The time limits for draining, for a stalled engine and
                  for queued requests. A change replaces the pods.
                properties:
                  drainSeconds:
                    description: 'How long a terminating stage, cell or gateway continues
                      to serve its requests in flight. Default: 60.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                  videoDrainSeconds:
                    description: 'How long a terminating pod waits for its video jobs
                      to finish and to be downloaded. Default: 600.'
                    maximum: 86400
                    minimum: 0
                    type: integer
                    nullable: true
                  stallSeconds:
                    description: 'How long an engine that has work may make no progress
                      before it is restarted. Each token, chunk or denoising step
                      counts as progress. Default: 300.'
                    maximum: 86400
                    minimum: 2
                    type: integer
                    nullable: true
                  queueSeconds:
                    description: 'The longest queue wait with which a request is admitted.
                      A request that would wait longer is rejected with HTTP 429.
                      Default: 30.'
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
                    description: 'The fraction of requests that are traced, among
                      those whose client has made no sampling decision. Default: 1.'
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
                  such as `rdma/hca_shared_devices_a`. If it is set, the network connectors
                  in `deploy` use RDMA. Otherwise they use TCP.
                nullable: true
              voices:
                description: Where uploaded voices are kept. If unset, uploads are
                  rejected. Only `vllm-omni` has this field.
                properties:
                  claimName:
                    description: The PersistentVolumeClaim for the voices. It must
                      be ReadWriteMany if cells run on different nodes.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - claimName
                type: object
                nullable: true
              podTemplate:
                description: A template that is merged into every stage pod. The container
                  is named `stage`.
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
                    description: A PersistentVolumeClaim that is mounted at /models,
                      and keeps downloads in its `hub` folder. If unset, each pod
                      downloads its own copy.
                    nullable: true
                  offline:
                    description: 'If true, the hub is never called, and a pod whose
                      model is not in the cache fails at once. Default: false.'
                    type: boolean
                    nullable: true
                type: object
                nullable: true
              hubTokenSecret:
                description: The Secret with the Hugging Face token, for gated and
                  private models.
                properties:
                  name:
                    description: The name of a Secret in the pipeline's namespace.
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
                description: 'The PriorityClass of the stage and gateway pods. The
                  pipeline preempts pods of lower priority, unless the class has `preemptionPolicy:
                  Never`.'
                nullable: true
              startupTimeoutSeconds:
                description: 'How long a pod may take to download, load and warm up
                  before it is restarted. Default: 1800.'
                maximum: 86400
                minimum: 10
                type: integer
                nullable: true
              gateway:
                description: The settings of the gateway, which serves the OpenAI-compatible
                  API.
                properties:
                  replicas:
                    description: 'The number of gateway pods. Default: 1.'
                    maximum: 256
                    minimum: 1
                    type: integer
                    nullable: true
                  resources:
                    description: The gateway container's resources. Its memory budget
                      is derived from the memory limit. If unset, it requests 100m
                      of CPU and 448Mi of memory, with a limit of 1472Mi. In front
                      of cells, it requests 256Mi with a limit of 512Mi.
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        description: The resources that the container is guaranteed.
                          Placement counts these.
                        type: object
                        nullable: true
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        description: The resources that the container may not exceed.
                          Files in /dev/shm count as memory.
                        type: object
                        nullable: true
                    type: object
                    nullable: true
                  podTemplate:
                    description: A template that is merged into the gateway's pods.
                      The container is named `gateway`.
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
                    description: The hosts from which media URLs may be fetched, in
                      lower case. `cdn.example.com` allows http and https on their
                      default ports, and `minio.storage:9000` allows only that port.
                      `*.example.com` allows every name that ends in `.example.com`.
                      If unset, media must be sent inside the request.
                    items:
                      maxLength: 259
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\])(:[1-9][0-9]{0,4})?$
                      type: string
                    maxItems: 64
                    type: array
                    nullable: true
                  corsOrigins:
                    description: The origins of the web pages that may call the API
                      from a browser (CORS), such as `https://app.example.com`, `http://localhost:3000`
                      or `https://*.example.com`. `*` allows every page. If unset,
                      no other site may call the API.
                    items:
                      maxLength: 300
                      pattern: ^(\*|[a-z][-+.a-z0-9]*://([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\.[a-z]([-a-z0-9]*[a-z0-9])?|\[[0-9a-f:.]+\])(:[1-9][0-9]{0,4})?)$
                      type: string
                    maxItems: 64
                    type: array
                    nullable: true
                  apiKeySecret:
                    description: The Secret with the API keys that clients may send
                      as a bearer token, one on each line. A change to the Secret
                      takes effect with no restart. If unset, no key is required.
                    properties:
                      name:
                        description: The name of a Secret in the pipeline's namespace.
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
                      each written as an entry of an ingress rule's `from`. If unset,
                      the namespace's own policies apply. If the namespace has none,
                      every client may connect.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                    nullable: true
                  maxRequests:
                    description: 'The most requests that one gateway pod has in flight.
                      Further requests are rejected with HTTP 429. Default: 2048.'
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    nullable: true
                  wakeSeconds:
                    description: 'How long a request waits for a stage that is scaling
                      up from zero, before it is rejected with HTTP 503. Default:
                      120.'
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
            description: The state that the operator last observed.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              observedRestart:
                type: string
                description: The value of the annotation omnistage.io/restart that
                  this status describes.
              conditions:
                description: The conditions Accepted, Placed, Ready, Progressing,
                  Degraded and UpToDate.
                items:
                  description: One condition of a pipeline.
                  properties:
                    type:
                      description: 'The type of the condition: Accepted, Placed, Ready,
                        Progressing, Degraded or UpToDate.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The reason for the status, as one word from a fixed
                        set.
                      type: string
                    message:
                      description: The reason in sentences, with what to do next.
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
                description: The progress of the current rollout against its deadline.
                properties:
                  readyReplicas:
                    description: 'The highest number of new replicas that have been
                      ready at once. The deadline starts again whenever this grows.
                      Default: 0.'
                    type: integer
                  seconds:
                    description: 'The time that new pods had spent starting before
                      `since`. Default: 0.'
                    type: integer
                  since:
                    type: string
                    description: When the time last began to count toward the deadline.
                      It is unset while no new pod is starting.
                    format: date-time
                  rolledBack:
                    type: string
                    description: Why the change was rolled back. The last known good
                      spec stays in force until the next edit or restart.
                type: object
              readyPods:
                type: string
                description: The number of ready stage pods, out of the desired number.
              accelerators:
                type: string
                description: The number of devices in use, by platform.
              pods:
                description: The stage pods, and where they run.
                items:
                  description: One stage pod, and where it runs.
                  properties:
                    name:
                      description: The pod's name.
                      type: string
                    stage:
                      description: The stage that the pod runs, or the first of several.
                      type: string
                    node:
                      description: The node that the pod is pinned to.
                      type: string
                    platform:
                      description: The platform that the pod uses.
                      type: string
                    devices:
                      description: The number of devices that the pod holds, or shares
                        through a ResourceClaim.
                      type: integer
                    ready:
                      description: Whether the pod has loaded its model and warmed
                        up.
                      type: boolean
                    why:
                      description: Why placement chose that node.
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
                description: Settings that are allowed, but may not be what was intended.
                items:
                  type: string
                type: array
              wiring:
                description: The changes that Omnistage made to the deploy spec to
                  suit where the pods run.
                items:
                  type: string
                type: array
              failures:
                description: The latest failures of cells, oldest first.
                items:
                  description: One failure of a cell, and the member that caused it.
                  properties:
                    cell:
                      description: The cell that failed.
                      type: string
                    uid:
                      description: The UID of the cell's head pod, since a later cell
                        may have the same name.
                      type: string
                    pod:
                      description: The member that caused the failure.
                      type: string
                    stage:
                      description: The stage that the member ran, or the first of
                        several.
                      type: string
                    node:
                      description: The member's node.
                      type: string
                    reason:
                      description: Why the member failed, as one word from a fixed
                        set.
                      type: string
                    exitCode:
                      type: integer
                      description: The exit code of the member's container, if it
                        exited.
                    message:
                      description: The reason in sentences, with what to do next.
                      type: string
                    log:
                      description: The last lines of the member's log.
                      type: string
                    time:
                      description: When the member failed.
                      format: date-time
                      type: string
                    replaceAt:
                      type: string
                      description: When the cell's pods are replaced. If unset, their
                        containers restart in the same pods.
                      format: date-time
                    observedGeneration:
                      description: The generation of the spec at the time of the failure.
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
                description: The nodes that placement avoids for a while, because
                  they rejected a pod that was pinned to them.
                items:
                  description: A node that rejected the pod of a stage, and that placement
                    avoids for a while.
                  properties:
                    stage:
                      description: The stage whose pod was rejected.
                      type: string
                    node:
                      description: The node that the pod was pinned to.
                      type: string
                    message:
                      description: The message of the scheduler or the kubelet.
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
              queue:
                description: The pipeline's place in the queue, while some of its
                  replicas wait for capacity.
                properties:
                  position:
                    description: The position in the queue, from 1. The queue is ordered
                      by priority, and then by age.
                    type: integer
                  since:
                    description: When the pipeline joined the queue.
                    format: date-time
                    type: string
                  waitingFor:
                    description: '`Capacity` if nothing is reserved for it, and `Reservation`
                      while the reserved capacity becomes free by itself. `Moves`
                      or `Preemption` while other pods are moved or stopped for it.'
                    enum:
                    - Capacity
                    - Reservation
                    - Moves
                    - Preemption
                    type: string
                  message:
                    description: What it waits for, in a sentence.
                    type: string
                  reservations:
                    description: The capacity that is reserved for it. A new leader
                      of the operator keeps these reservations.
                    items:
                      description: The capacity on one node that is reserved for a
                        waiting pipeline.
                      properties:
                        node:
                          description: The node's name.
                          type: string
                        resources:
                          additionalProperties:
                            type: string
                          description: What the pipeline's pods will request there.
                            Other pods may still be using some of it.
                          type: object
                      required:
                      - node
                      - resources
                      type: object
                    type: array
                  backfillDevices:
                    description: 'How many more devices later pipelines may take from
                      the reserved capacity, if they can be moved away again. Default:
                      0.'
                    type: integer
                required:
                - position
                - since
                - waitingFor
                - message
                type: object
              preemption:
                description: The latest preemption of this pipeline, until its replicas
                  have been placed again.
                properties:
                  scope:
                    description: Whether the whole pipeline was stopped, or only replicas
                      that it can serve without.
                    enum:
                    - Pipeline
                    - Replicas
                    type: string
                  message:
                    description: Which pipeline preempted it. A pipeline in another
                      namespace is identified only by its UID.
                    type: string
                  time:
                    description: When it was preempted.
                    format: date-time
                    type: string
                  replicas:
                    description: The UID of the first pod of each preempted replica.
                    items:
                      type: string
                    type: array
                required:
                - scope
                - message
                - time
                - replicas
                type: object
            type: object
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

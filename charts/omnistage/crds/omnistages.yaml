# Generated from the models in omnistage_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: omnistages.omnistage.io
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: omnistage.io
  scope: Namespaced
  names:
    kind: OmniStage
    plural: omnistages
    singular: omnistage
    shortNames:
    - ostage
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Pipeline
      type: string
      jsonPath: .spec.pipeline
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The replicas of one stage, of stages that share a pod, or of
          a cell. The operator creates it, and you may scale it.
        type: object
        required:
        - spec
        properties:
          spec:
            description: The desired state.
            properties:
              pipeline:
                description: The OmniPipeline that this OmniStage belongs to.
                type: string
              stageIds:
                description: 'The stages that each replica runs: those of one pod,
                  or all of them in a cell.'
                items:
                  type: integer
                type: array
              replicas:
                description: The number of pods or cells. The operator sets it only
                  at creation, when the pipeline's `num_replicas` or `replicas` changes,
                  and under `autoscaling`.
                maximum: 256
                minimum: 0
                type: integer
              autoscaling:
                description: A copy of the pipeline's `autoscaling` for these stages.
                properties:
                  minReplicas:
                    description: 'The minimum number of replicas. If it is 0, the
                      devices are freed once the pipeline has been idle for `idleSeconds`.
                      Default: 1.'
                    maximum: 256
                    minimum: 0
                    type: integer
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
                  scaleDownSeconds:
                    description: 'How long the load must stay low enough for fewer
                      replicas, before a replica is removed. Default: 300.'
                    maximum: 86400
                    minimum: 5
                    type: integer
                  idleSeconds:
                    description: 'How long the pipeline must have had no request before
                      it is scaled to zero. It applies only if `minReplicas` is 0.
                      Default: 900.'
                    maximum: 604800
                    minimum: 5
                    type: integer
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - fieldPath: .minReplicas
                  message: minReplicas is above maxReplicas; lower minReplicas or
                    raise maxReplicas
                  rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
            required:
            - pipeline
            - stageIds
            - replicas
            type: object
          status:
            description: The state that the operator last observed.
            properties:
              replicas:
                description: 'The number of replicas that exist. Default: 0.'
                type: integer
              readyReplicas:
                description: 'The number of replicas that have loaded and warmed up.
                  Default: 0.'
                type: integer
              selector:
                description: The label selector of the pods, for autoscalers.
                type: string
            type: object

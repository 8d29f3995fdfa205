# Generated from the models in omnistage_api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: omnistages.omnistage.io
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
        description: The pods of one stage, or of several that share a device. The
          operator makes it; you may scale it.
        type: object
        required:
        - spec
        properties:
          spec:
            properties:
              pipeline:
                description: The OmniPipeline that this belongs to.
                type: string
              stageIds:
                description: 'The stages that each replica runs: those of one pod,
                  or all of them in a cell.'
                items:
                  type: integer
                type: array
              replicas:
                description: The number of pods or cells. The operator sets it only
                  at creation, and when the pipeline's `num_replicas` or `replicas`
                  changes.
                maximum: 256
                minimum: 0
                type: integer
            required:
            - pipeline
            - stageIds
            - replicas
            type: object
            description: What is wanted.
          status:
            properties:
              replicas:
                description: 'The number of replicas that exist. Default: 0.'
                type: integer
              readyReplicas:
                description: 'The number of replicas that have loaded and warmed up.
                  Default: 0.'
                type: integer
              selector:
                description: The label selector of its pods, for autoscalers.
                type: string
            type: object
            description: What the operator last saw.

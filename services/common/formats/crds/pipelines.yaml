apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelines.wakeline.dev
spec:
  group: wakeline.dev
  scope: Namespaced
  names:
    kind: Pipeline
    listKind: PipelineList
    plural: pipelines
    singular: pipeline
    categories: [wakeline]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - name: Message
      type: string
      priority: 1
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Models that the gateway calls as a graph.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [steps]
            properties:
              steps:
                type: array
                minItems: 1
                maxItems: 100
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {description: A model in this namespace., type: string, minLength: 1}
                    inputs:
                      description: >-
                        STEP, STEP.outputs.TENSOR or PIPELINE.inputs.TENSOR. By default, the
                        request's tensors.
                      type: array
                      items: {type: string, minLength: 1}
                    tensorMap:
                      description: New names for tensors, by STEP.outputs.TENSOR.
                      type: object
                      additionalProperties: {type: string}
                    inputsJoinType: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
                    joinWindowMs: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
                    batch: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
                    triggers: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
                    triggersJoinType: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              output:
                type: object
                properties:
                  steps:
                    description: The steps, or single tensors, that make up the answer.
                    type: array
                    items: {type: string, minLength: 1}
                  tensorMap:
                    description: New names for tensors, by STEP.outputs.TENSOR.
                    type: object
                    additionalProperties: {type: string}
                  stepsJoin: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
                  joinWindowMs: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              input: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              dataflow: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              allowCycles: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              maxStepRevisits: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
              conditions:
                description: Ready (all that is declared serves) and Available (requests get answers).
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}

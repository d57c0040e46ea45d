apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: experiments.wakeline.dev
spec:
  group: wakeline.dev
  scope: Namespaced
  names:
    kind: Experiment
    listKind: ExperimentList
    plural: experiments
    singular: experiment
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
        description: Requests split among models by weight, and mirrored to another.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [candidates]
            properties:
              default:
                description: A model whose own requests the experiment takes over.
                type: string
                maxLength: 253
              candidates:
                type: array
                minItems: 1
                maxItems: 100
                items:
                  type: object
                  required: [name, weight]
                  properties:
                    name: {type: string, minLength: 1, maxLength: 253}
                    weight: {type: integer, format: int32, minimum: 0}
              mirror:
                description: A model that gets copies of requests. Its answers are dropped.
                type: object
                required: [name]
                properties:
                  name: {type: string, minLength: 1, maxLength: 253}
                  percent: {type: integer, minimum: 0, maximum: 100, default: 100}
              resourceType: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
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

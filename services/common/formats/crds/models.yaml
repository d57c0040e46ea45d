apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.wakeline.dev
spec:
  group: wakeline.dev
  scope: Namespaced
  names:
    kind: Model
    listKind: ModelList
    plural: models
    singular: model
    categories: [wakeline]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Desired, type: integer, jsonPath: .spec.replicas}
    - {name: Loaded, type: integer, jsonPath: .status.replicas}
    - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - name: Message
      type: string
      priority: 1
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Files that model servers load and serve.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [storageUri]
            properties:
              storageUri:
                description: >-
                  A folder, a file or an archive, as an absolute path or an address without
                  credentials. Changing it rolls out a new version.
                type: string
                minLength: 1
                maxLength: 2048
              requirements:
                description: Capabilities that a server must have.
                type: array
                maxItems: 32
                items: {type: string, minLength: 1, maxLength: 253}
              memory:
                description: What one replica takes of a server's memory, such as 500Mi.
                anyOf: [{type: integer}, {type: string}]
                x-kubernetes-int-or-string: true
              replicas:
                description: Each one goes on a different server.
                type: integer
                format: int32
                minimum: 0
                default: 1
              server:
                description: Use only the server of this name, or those named NAME-0, NAME-1 and so on.
                type: string
                maxLength: 253
              modelType: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              artifactVersion: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              schemaUri: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              secretName: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              minReplicas: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              maxReplicas: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              preloaded: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              dedicated: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              logger: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              explainer: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              llm: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
              parameters: {description: Not acted on., x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
              replicas: {description: Replicas of the declared version that serve., type: integer}
              servers: {description: Where they are., type: array, items: {type: string}}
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

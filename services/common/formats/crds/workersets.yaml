apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workersets.wakeline.dev
spec:
  group: wakeline.dev
  scope: Namespaced
  names:
    kind: WorkerSet
    listKind: WorkerSetList
    plural: workersets
    singular: workerset
    categories: [wakeline]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.scale.replicas
        labelSelectorPath: .status.scale.selector
    additionalPrinterColumns:
    - {name: Queue, type: string, jsonPath: .spec.queue}
    - {name: Desired, type: integer, jsonPath: .status.desired}
    - {name: Current, type: integer, jsonPath: .status.current}
    - {name: Ready, type: integer, jsonPath: .status.ready}
    - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Groups of worker pods that start as a gang, suspend, resume and autoscale.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
          message: >-
            the name is also a Service's, so it must start with a letter and have at most 63
            lower-case letters, digits and hyphens
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [groups]
            x-kubernetes-validations:
            - rule: '!has(self.scaledGroup) || self.groups.exists(g, g.name == self.scaledGroup)'
              message: scaledGroup must be the name of a group
            - rule: >-
                !has(self.replicas) || self.groups.exists_one(g, !has(g.autoscale) && (
                has(self.scaledGroup) ? g.name == self.scaledGroup
                : !has(g.maxReplicas) || g.minReplicas < g.maxReplicas))
              message: >-
                replicas counts one group, which has no autoscale of its own.
                Name that group in spec.scaledGroup
            properties:
              replicas:
                description: >-
                  What kubectl scale and a HorizontalPodAutoscaler set. While it is present, it
                  takes the place of the scaled group's own replicas.
                type: integer
                format: int32
                minimum: 0
              scaledGroup:
                description: By default, the only group that has no autoscale and no fixed size.
                type: string
                minLength: 1
                maxLength: 50
              generateToken:
                description: Make the Secret NAME-token, with a random auth_token, if it is missing.
                type: boolean
              queue:
                description: The queue that the pods count toward, such as root.research.
                type: string
                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
              suspend:
                description: Delete the pods of every group. Once begun, a suspension finishes.
                type: boolean
                default: false
              groups:
                type: array
                minItems: 1
                maxItems: 64
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name, template]
                  x-kubernetes-validations:
                  - rule: '!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
                    message: minReplicas must not be above maxReplicas
                  - rule: >-
                      self.replicas * self.hostsPerReplica <= 20000
                      && self.minReplicas * self.hostsPerReplica <= 20000
                    message: a group can have at most 20000 pods
                  properties:
                    name:
                      description: It starts the host name of each pod.
                      type: string
                      maxLength: 50
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    replicas:
                      description: Kept within the bounds. With autoscale, only the starting count.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 1
                    minReplicas:
                      description: The minimums of all active groups start together, as a gang.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 0
                    maxReplicas:
                      description: The upper bound. By default there is none.
                      type: integer
                      format: int32
                      minimum: 0
                    hostsPerReplica:
                      description: The pods of one replica, which come and go together.
                      type: integer
                      minimum: 1
                      maximum: 1024
                      default: 1
                    suspend:
                      description: Delete this group's pods. Once begun, a suspension finishes.
                      type: boolean
                      default: false
                    workersToDelete:
                      description: Pods to delete, by name. Lower replicas too, or they are replaced.
                      type: array
                      maxItems: 1000
                      items: {type: string, maxLength: 253}
                    autoscale:
                      description: Follow a PromQL query, or the pods' use of CPU.
                      type: object
                      x-kubernetes-validations:
                      - rule: has(self.query) != has(self.cpuUtilization)
                        message: give either query or cpuUtilization
                      - rule: has(self.query) == has(self.targetPerReplica)
                        message: query and targetPerReplica go together
                      properties:
                        query:
                          description: PromQL that gives one number.
                          type: string
                          minLength: 1
                          maxLength: 4096
                        targetPerReplica:
                          description: How much of the query's value one replica should carry.
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                        cpuUtilization:
                          description: The target use of CPU, in percent of the pods' requests.
                          type: integer
                          format: int32
                          minimum: 1
                        intervalSeconds:
                          description: The time between the autoscaler's cycles.
                          type: integer
                          format: int32
                          minimum: 1
                          default: 15
                        scaleDownDelaySeconds:
                          description: The count falls only to the highest wish within this time.
                          type: integer
                          format: int32
                          minimum: 0
                          default: 300
                    template:
                      description: A pod template. A change applies to pods made afterwards.
                      type: object
                      required: [spec]
                      properties:
                        metadata:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            labels: {type: object, additionalProperties: {type: string}}
                            annotations: {type: object, additionalProperties: {type: string}}
                        spec:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
              desired: {type: integer, description: The sum over all groups.}
              current: {type: integer, description: The sum over all groups.}
              ready: {type: integer, description: The sum over all groups.}
              scale:
                description: The scaled group, while spec.replicas is present.
                type: object
                properties:
                  replicas: {type: integer}
                  selector: {type: string, description: One pod of each replica.}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
              groups:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    desired: {type: integer, description: Replicas that are wanted now.}
                    current: {type: integer, description: Replicas whose pods all exist.}
                    ready: {type: integer, description: Replicas whose pods are all ready.}
                    outdated: {type: integer, description: Replicas made from an older template.}
                    conditions:
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [type]
                      items:
                        type: object
                        required: [type, status]
                        properties:
                          type: {type: string}
                          status: {type: string}
                          reason: {type: string}
                          message: {type: string}
                          observedGeneration: {type: integer, format: int64}
                          lastTransitionTime: {type: string, format: date-time}

- {apiGroups: [wakeline.dev], resources: [workersets], verbs: [get, list, watch]}
- {apiGroups: [wakeline.dev], resources: [workersets/finalizers], verbs: [update]}
- {apiGroups: [wakeline.dev], resources: [models, pipelines, experiments], verbs: [list, watch, patch]}
- apiGroups: [wakeline.dev]
  resources: [workersets/status, models/status, pipelines/status, experiments/status]
  verbs: [patch]
- {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
# For a WorkerSet's generateToken. It can neither read a Secret nor change one.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [wakeline-queues], verbs: [list, watch]}
# The autoscalers' stores. RBAC cannot match the start of a name.
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}

- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [RELEASE-namespaces]
  verbs: [list, watch, patch]

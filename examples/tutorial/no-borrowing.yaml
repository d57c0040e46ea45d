# As queues.yaml, but neither team may borrow.
partitions:
- name: default
  placementrules:
  - {name: tag, value: namespace}
  queues:
  - name: root
    submitacl: "*"
    properties: {preemption.delay: 1s}
    queues:
    - name: vision
      resources:
        guaranteed: {nvidia.com/gpu: 4}
        max: {nvidia.com/gpu: 4}
    - name: speech
      resources:
        guaranteed: {nvidia.com/gpu: 4}
        max: {nvidia.com/gpu: 4}

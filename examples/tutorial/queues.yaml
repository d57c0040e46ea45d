partitions:
- name: default
  placementrules:
  - {name: tag, value: namespace}       # a pod goes to the queue with its namespace's name
  queues:
  - name: root
    submitacl: "*"
    properties: {preemption.delay: 1s}  # 30s by default
    queues:
    - name: vision
      resources:
        guaranteed: {nvidia.com/gpu: 4}
    - name: speech
      resources:
        guaranteed: {nvidia.com/gpu: 4}

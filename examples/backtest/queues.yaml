partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: vision
      resources:
        guaranteed: {nvidia.com/gpu: 2}
    - name: speech
      resources:
        guaranteed: {nvidia.com/gpu: 2}

# Three pods of two GPUs each. Two of them fit on the nodes of nodes.yaml.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 3
  # Without this, each preempted pod counts toward the Job's backoffLimit.
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      schedulerName: wakeline
      restartPolicy: Never
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          limits: {cpu: 2, memory: 4Gi, nvidia.com/gpu: 2}

# Eight independent pods of one GPU each.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  annotations:
    wakeline.dev/run-time: 2h
spec:
  parallelism: 8
  completions: 8
  # Without this, each preempted pod counts toward the Job's backoffLimit.
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      schedulerName: wakeline
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
      - name: main
        image: busybox
        command: [sleep, "7000"]
        resources:
          limits: {nvidia.com/gpu: 1}

# Four pods of one GPU each, which start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: speech
  annotations:
    wakeline.dev/gang: "true"
    wakeline.dev/run-time: 1h
spec:
  parallelism: 4
  completions: 4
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
        command: [sleep, "3500"]
        resources:
          limits: {nvidia.com/gpu: 1}

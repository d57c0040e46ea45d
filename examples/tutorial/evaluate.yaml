# A second gang of the speech team, which its guarantee has no room for.
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  namespace: speech
  annotations:
    wakeline.dev/gang: "true"
    wakeline.dev/run-time: 20m
spec:
  parallelism: 2
  completions: 2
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
        command: [sleep, "1100"]
        resources:
          limits: {nvidia.com/gpu: 1}

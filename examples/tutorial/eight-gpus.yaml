# A patch for a node's status. The GPUs are only a number, so pods that ask for them run anyway.
status:
  capacity: {nvidia.com/gpu: "8"}
  allocatable: {nvidia.com/gpu: "8"}

"""The shim says what exists in the cluster, and carries out the scheduler's decisions."""

"""The nodes and their pods in arrays, and the choice of a node for one pod."""

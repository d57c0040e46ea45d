"""One module for each rule about where a pod may run, and `registry`, which lists them."""

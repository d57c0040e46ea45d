"""`wakeline demo`: an incident on the simulated cluster, told from its log."""

"""Faults on real servers, while pods, gangs and WorkerSets come and go beside a backlog.

Two copies of each service run on a real API server and three NATS servers. A watch that shares no
code with Wakeline checks that nothing is overbooked, bound twice or stranded, and a second reader
checks that every record that it saw is still there.
"""

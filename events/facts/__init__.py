"""What events say about things: the allow-list of fields that may enter the log.

The fact of a Kubernetes object has a `problem` if it was cut down, which says why.
"""

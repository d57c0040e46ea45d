"""The relay: the log's events as CloudEvents, in a stream that any NATS client can consume."""

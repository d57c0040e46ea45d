"""The event types, one module for each subject. The catalog collects them all."""

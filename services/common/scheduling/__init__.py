"""The scheduling core: pure decisions from a folded state and a time. See CONTRIBUTING.md."""

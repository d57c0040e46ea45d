"""The files that users write: manifests, queue files, and other systems' resources."""

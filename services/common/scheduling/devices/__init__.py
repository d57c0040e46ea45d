"""Dynamic resource claims: which devices match a request, and which of them a pod gets."""

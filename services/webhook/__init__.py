"""The admission webhook that gives Wakeline the new pods of a labelled namespace."""

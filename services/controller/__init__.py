"""The controller says what is wanted, and keeps Wakeline's own kinds."""

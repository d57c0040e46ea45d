"""The checker's rules. Every public subclass of `Rule` in a module here is held in every run."""

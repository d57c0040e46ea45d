"""`wakeline export`: a copy of a log that can be passed around, with or without its names."""

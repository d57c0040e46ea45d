"""Who used what: notes taken from the log, the lives of pods that they tell, and their totals."""

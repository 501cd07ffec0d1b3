"""Training as both engines share it: the step, the update rule, and when to save, evaluate and stop."""

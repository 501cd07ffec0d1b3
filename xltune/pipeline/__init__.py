"""One call, from its flags to its summary: the checks, and then the stages in order."""

"""One module a stage. Each takes values and returns values; `xltune.pipeline` passes them on."""

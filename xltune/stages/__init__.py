"""One module a stage. Each takes values and returns values; `xltune.pipeline.call` passes them on."""

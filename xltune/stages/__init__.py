"""One module a stage. `xltune.pipeline` runs them."""

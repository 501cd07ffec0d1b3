"""A model with its tokenizer and task: opening one, warm start, and the loaded model."""

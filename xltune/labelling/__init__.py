"""From class names and unlabelled texts to labelled rows: guesses, suggestions, the page, and a language model."""

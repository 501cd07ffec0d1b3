"""From a model and a dev set to scores."""

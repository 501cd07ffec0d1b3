"""What a network is trained for. Each objective is a `modeling.model.Model`."""

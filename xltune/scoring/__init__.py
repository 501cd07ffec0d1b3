"""What scores mean: their intervals, the verdict against simpler models, and cut-offs. No TensorFlow."""

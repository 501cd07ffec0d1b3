"""What a user should hear about the rest of their table: leaks, and columns that would help. No TensorFlow."""

"""Linear models without TensorFlow: blocks of features, one solver, and outputs for rows that a fit left out."""

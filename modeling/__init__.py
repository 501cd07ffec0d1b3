"""XLNet, BERT, heads and students as plain functions of named weights; checkpoints in and out."""

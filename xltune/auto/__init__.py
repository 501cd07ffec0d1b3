"""What `--auto` and its recipe are made of: linear models, baselines, calibration, and the choice of flags."""

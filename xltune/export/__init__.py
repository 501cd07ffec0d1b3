"""The forms in which a trained model leaves its run folder."""

"""Growing a trained model's vocabulary."""

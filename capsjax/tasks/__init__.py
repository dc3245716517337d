"""What a model is asked to do: labels, losses, measures and predictions."""

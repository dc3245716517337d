"""What is stored: descriptions, run folders, checkpoints and model files."""

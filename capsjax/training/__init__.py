"""Training: configs, the step, devices, checkpoints and the loop."""

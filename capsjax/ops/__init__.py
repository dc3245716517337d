"""Pure array functions: squash, losses and convolutions."""

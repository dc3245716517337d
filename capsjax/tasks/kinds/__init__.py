"""One file for each task, which names its instance `TASK`."""

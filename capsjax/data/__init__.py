"""From a user's files or arrays to labelled cases, in splits."""

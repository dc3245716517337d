"""How a model sees a case, and the way back to the case's own grid."""

"""Choosing a form by trying the candidates on the device at hand."""

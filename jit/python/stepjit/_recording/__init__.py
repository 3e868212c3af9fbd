"""Puts the operators that PyTorch dispatches on a tape."""

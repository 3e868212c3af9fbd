"""Matches whole calls into torch against recorded paths, so that neither autograd nor the dispatcher runs."""

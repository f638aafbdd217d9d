"""A PyTorch model as an objective. Only the modules of this folder import torch."""

"""The one training loop, with its objectives, losses and split by time."""

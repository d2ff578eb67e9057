"""The one training loop, prediction, checkpoints and the devices that they run on."""

"""Where data lies: geometry, interpolation weights and regions."""

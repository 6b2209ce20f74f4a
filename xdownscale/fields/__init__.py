"""What data means: quantities, units, times and intervals."""

"""What a nest is, read off its formula: a product, a reduction, a sort. For every target."""

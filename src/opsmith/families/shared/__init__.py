"""What the families have in common: targets, launches, sizes, indices, combiners and a sort."""

"""What the hardware looks like: labels and link matrices in, graphs and flat arrays out."""

"""Hard rules between pods, as masks of nodes and caps on the domains of a label."""

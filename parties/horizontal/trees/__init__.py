"""Trees from securely summed histograms. Every sum needs every client: the grower subtracts one
sum from another, which would expose a client that was in only one of them."""

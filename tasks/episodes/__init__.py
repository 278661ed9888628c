"""The episodes that Equipoise offers, and how the replies of an episode are read."""

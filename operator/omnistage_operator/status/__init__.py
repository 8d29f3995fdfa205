"""What the user is told: conditions, remarks and the status that holds them."""

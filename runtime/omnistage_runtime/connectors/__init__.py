"""Links between the gateway and stages, and between one stage and the next."""

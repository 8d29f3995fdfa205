"""What happens to data between one stage's output and the next one's model."""

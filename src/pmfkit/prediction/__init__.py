"""What is asked of the rating model beyond a mean and an interval: draws, probabilities and explanations."""

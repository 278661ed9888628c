"""The readers that find the answer in a model's reply."""

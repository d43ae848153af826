"""Making requests, sending them and checking the replies."""

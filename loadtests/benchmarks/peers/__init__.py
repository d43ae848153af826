"""The peer benchmark: mlpserve against other model servers."""

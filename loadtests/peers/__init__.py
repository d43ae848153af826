"""The peer benchmark: mlpserve against other model servers. Run `python -m loadtests.peers`."""

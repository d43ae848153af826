"""What `serve --records` adds to a worker. Nothing here is imported without that option.

Every thread here is a daemon, so that a stuck disk can hold up neither requests nor an exit.
"""

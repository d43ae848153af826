"""Both dialects' codecs and status tables, for the server, the client and the load tester."""

"""All the code that relies on uvicorn's internals."""

"""The ways of reaching a model, one to a file. llm/routing.py has their table."""

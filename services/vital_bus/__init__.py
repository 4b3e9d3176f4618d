"""The bus: forwards streams between services."""

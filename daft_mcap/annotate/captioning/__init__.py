"""Asks a vision-language model about a clip, and holds its answer to a JSON schema."""

"""Threads, memory budgets and caches, made in one place."""

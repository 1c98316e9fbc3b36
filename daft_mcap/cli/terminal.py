"""Keeps text from recordings from steering the terminal."""


def printable(text: str) -> str:
    """Line ends stay; every other control character is spelled out."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)

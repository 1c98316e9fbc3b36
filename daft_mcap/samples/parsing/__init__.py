"""Takes what fields want out of decoded messages: selected numbers, joints by name, and links between frames."""

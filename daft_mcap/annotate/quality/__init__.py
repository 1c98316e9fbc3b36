"""Quality checks of clips. A new one is a threshold, a metric and a problem's name in `video` or `signal`."""

"""Content: from camera messages to exact pixels.

A `Camera` finds and checks the packets of a span, as a `Track`. A `Cut` names the frames that a row wants. `render`
decodes a batch of cuts. The modules are imported one by one, so that options can be made without loading FFmpeg.
"""

"""The frame engine: from packets to exact pixels.

A source (`camera`, `mp4`) finds the packets of a span, and `integrity` checks them, as a `Track`. `select` chooses its
frames, `decode` runs one of the `decoders` on their packets, and `convert` makes the pixels. `reader` joins these, and
`batches` reads many rows into one buffer. A codec is a parser in `bitstream`.

The modules are imported one by one, so that options can be made without loading FFmpeg.
"""

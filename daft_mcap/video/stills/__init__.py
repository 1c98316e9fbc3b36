"""Pictures that stand alone: raw layouts and image formats. `pictures.DECODERS` lists those that are read here."""

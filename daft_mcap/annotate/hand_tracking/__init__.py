"""MediaPipe's hand networks in LiteRT, with the steps of its HandLandmarker graph around them."""

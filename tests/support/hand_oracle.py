"""MediaPipe's own HandLandmarker. It sends usage metrics, so use it only where there is no network."""

import numpy as np


def mediapipe_landmarker(model, max_hands=2, min_confidence=0.5):
    from mediapipe.tasks.python import BaseOptions, vision

    options = vision.HandLandmarkerOptions(
        BaseOptions(model_asset_path=str(model)),
        num_hands=max_hands,
        min_hand_detection_confidence=min_confidence,
        min_hand_presence_confidence=min_confidence,
    )
    return vision.HandLandmarker.create_from_options(options)


def mediapipe_hands(landmarker, picture):
    import mediapipe

    found = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, np.ascontiguousarray(picture)))
    height, width = picture.shape[:2]
    return [
        {
            "handedness": side.category_name.lower(),
            "confidence": side.score,
            "kp2d": [(point.x * width, point.y * height) for point in flat],
            "kp3d": [(point.x, point.y, point.z) for point in world],
        }
        for (side, *_), flat, world in zip(
            found.handedness, found.hand_landmarks, found.hand_world_landmarks, strict=True
        )
    ]

"""The numbers that all contenders share. It imports nothing, since peers run in environments of their own."""

SIZE = 480, 640
FPS = 30
GOP = 60
FRAMES = 960
JOINTS = 14
ACTIONS = 50
BATCH = 32
WORKERS = 2

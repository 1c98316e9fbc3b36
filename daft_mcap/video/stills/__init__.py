"""Pictures that stand alone: image formats, and the payloads of ROS transports. `pictures` lists them."""

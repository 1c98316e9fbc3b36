rosbag2_bagfile_information:
  relative_file_paths:
  - begun_0.mcap
  - begun_1.mcap
  storage_identifier: mcap
  version: 9

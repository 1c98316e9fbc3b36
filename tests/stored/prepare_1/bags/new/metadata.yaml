rosbag2_bagfile_information:
  relative_file_paths:
  - new_0.mcap
  - new_1.mcap
  storage_identifier: mcap
  version: 9

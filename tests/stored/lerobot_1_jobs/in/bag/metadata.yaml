rosbag2_bagfile_information:
  relative_file_paths:
  - bag_0.mcap
  - bag_1.mcap
  storage_identifier: mcap
  version: 9

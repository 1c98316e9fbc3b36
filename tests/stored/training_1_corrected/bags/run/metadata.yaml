rosbag2_bagfile_information:
  relative_file_paths:
  - run_0.mcap
  - run_1.mcap
  - run_2.mcap
  storage_identifier: mcap
  version: 9

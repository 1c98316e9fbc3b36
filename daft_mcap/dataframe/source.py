from daft_mcap.dataframe.recording_scan import scan as scan

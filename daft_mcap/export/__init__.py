"""Jobs that write clips out: mp4, shards, annotations."""

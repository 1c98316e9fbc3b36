"""Makes a writer of any format resumable: rows are staged as they are made, and packed into files at the end."""

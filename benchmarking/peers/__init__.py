"""Other readers of MCAP as contenders in the clip job."""

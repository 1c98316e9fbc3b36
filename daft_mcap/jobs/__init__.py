"""What resumable jobs share."""

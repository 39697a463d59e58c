"""What the commands show and do about standbys."""

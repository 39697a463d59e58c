"""What every kind of pool must do, as seen through CSI."""

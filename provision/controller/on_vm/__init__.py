"""What runs on the controller's VM."""

"""What the services and the commands share."""

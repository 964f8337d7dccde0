"""What agents observe: views, features and pixels."""

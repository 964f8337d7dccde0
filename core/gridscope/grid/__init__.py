"""What walking worlds share: objects, layouts, movement, contact, features and drawing."""

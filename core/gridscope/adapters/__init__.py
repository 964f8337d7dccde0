"""An env behind the interfaces that other libraries expect."""

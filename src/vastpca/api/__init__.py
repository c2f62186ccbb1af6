"""What Python users call and hold. It only delegates."""

"""What figures are drawn with: axes, colours, points and labels."""

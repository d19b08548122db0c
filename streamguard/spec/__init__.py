"""What a user asks for: the spec, trading hours and custom features."""

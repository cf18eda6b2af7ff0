"""Moving the matrix's pins to the newest versions that are valid together."""

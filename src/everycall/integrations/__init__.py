"""What the recorder knows of HTTP clients, model providers and frameworks."""

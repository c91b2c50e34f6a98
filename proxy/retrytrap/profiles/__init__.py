"""What an API's requests mean."""

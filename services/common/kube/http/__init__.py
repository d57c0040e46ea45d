"""HTTP requests to the API server, on aiohttp."""

"""A small HTTP/1.1 client on httptools. With aiohttp, half of the shim's CPU went to its calls."""

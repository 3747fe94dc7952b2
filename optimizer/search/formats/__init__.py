"""One search for each lossy format. `catalogue` lists them."""

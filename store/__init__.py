"""What the API and the workers share: settings, records, blobs and the queue."""

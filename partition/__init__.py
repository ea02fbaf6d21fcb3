"""From files to shards, and the storage that every stage publishes to."""

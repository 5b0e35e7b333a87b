"""An HTTP client with shared rate limits, retries, failover and hedging."""

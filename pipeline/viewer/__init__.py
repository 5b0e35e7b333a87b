"""`rewardline view`: a live site over the store. Its pages are drawn on the server."""

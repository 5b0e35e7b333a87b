"""The stack of workers that the clients of one home share. It has no owner, and ends with its last client."""

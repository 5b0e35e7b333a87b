"""How many rollouts each prompt should get.

`solver`, `rates`, `gaussian_process` and `neighbours` are pure maths. `history` reads the store, `request`
checks a caller's arguments, and `planning` joins them. Nothing is kept from one call to the next but a
model's embeddings, so a retry, a late score or a restart needs no care.
"""

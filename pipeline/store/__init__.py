"""SQL is the truth: every accepted rollout reaches one final outcome, recorded once.

Whoever changes a group's work, scores or memberships first locks the group's row, in order of id.
Claims and renewals skip locked rows instead, so they never wait and cannot deadlock.
"""

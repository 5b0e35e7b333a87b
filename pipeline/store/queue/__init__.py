"""The data's path, from submit to poll. Each step is one transaction, so a crash loses nothing.

1. A trainer's rollouts come in.
   - `submit` takes whole groups. `resume` creates their batch, or finds an open one of the same content,
     and `add_part` stores some of its groups. The batch is FILLING until its last part, and then FILLED.
   - `singles` takes one rollout at a time, with `singles_bulk` as its fast path. A group assembles until
     its last rollout comes, and is then put in a batch of its own, which is FILLED from the start.
   - `batches` has the states of a batch, and `create_batches`, which these, retries and replays all call.
2. `work` has a row for each pending score. `NewWork` inserts them with the rollouts, blocked if they need
   other scores or the rest of their group. The group's row in `members` is WAITING. The client then sends
   tasks through the broker, but these only wake the workers, who would find the rows anyway.
3. A worker scores. `leases.claim` gives it work under a lease, which it renews, and which another worker
   can take over once it lapses. A judge's worker first asks `budgets` whether the run still pays for the
   group. `leases.settle` stores the scores and deletes their work, if the lease is still the worker's.
4. In that same transaction, `work.advance` unblocks the work that needed those scores, and makes a group
   READY once it has no work left.
5. The aggregator calls `aggregate.take_ready`, and `aggregate.aggregate` stores those groups' rewards and
   advantages, from `outcomes`, which makes them DONE. When all the groups of a FILLED batch are DONE,
   `aggregate.finish` applies batch-wide scaling and makes the batch FINAL.
6. The trainer's client reads the results through `poll`: of a batch, or of single rollouts.

`submit.close` cuts this short. It records a batch's pending work as cancelled, and steps 4 to 6 follow.
"""

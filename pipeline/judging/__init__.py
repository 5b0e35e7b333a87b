"""From rollouts to the questions that a judge gets. All of it is pure, so it also runs outside a worker."""

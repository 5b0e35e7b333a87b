"""A corridor of rooms, and a policy that learns which door each room's sign stands for."""

import numpy as np
from numpy.typing import NDArray

SIGNS = ["ant", "bat", "cat", "cow", "dog", "eel", "elk", "fox", "hen", "owl", "pig", "ram"]
DOORS = ("red", "green", "blue", "white")
RIGHT_DOOR = {sign: DOORS[at % len(DOORS)] for at, sign in enumerate(SIGNS)}
ROOMS, MOST_TURNS = 6, 10
Move = tuple[str, str]  # a sign, and the door chosen for it


def play(policy: "Policy", signs: list[str]) -> tuple[list[dict[str, str]], list[int], list[Move]]:
    """One episode: its messages, and the room and the move of each turn. A wrong door costs a turn."""
    moves: list[Move] = []
    messages, rooms, room = [], [], 0
    while room < ROOMS and len(moves) < MOST_TURNS:
        door = policy.choose(signs[room])
        rooms.append(room)
        moves.append((signs[room], door))
        answer = "It is locked."
        if door == RIGHT_DOOR[signs[room]]:
            room += 1
            answer = "It opens. " + (f"The sign says {signs[room]}." if room < ROOMS else "You are out.")
        messages += [{"role": "assistant", "content": f"open {door}"}, {"role": "tool", "content": answer}]
    return messages, rooms, moves


class Policy:
    """A logit for each sign and door. Adam trains it, so larger advantages do not mean larger steps."""

    def __init__(self, seed: int, learning_rate: float) -> None:
        self._random, self._learning_rate = np.random.default_rng([seed, 1]), learning_rate
        self._logits, self._mean, self._square = np.zeros((3, len(SIGNS), len(DOORS)))
        self._updates = 0

    def _odds(self, sign: str) -> NDArray[np.float64]:
        logits = self._logits[SIGNS.index(sign)]
        weights = np.exp(logits - logits.max())
        return np.asarray(weights / weights.sum())

    def choose(self, sign: str) -> str:
        return DOORS[self._random.choice(len(DOORS), p=self._odds(sign))]

    def update(self, moves: list[Move], advantages: list[float]) -> None:
        """One step of REINFORCE, with an advantage for each move."""
        gradient = np.zeros_like(self._logits)
        for (sign, door), advantage in zip(moves, advantages, strict=True):
            gradient[SIGNS.index(sign)] += advantage * (
                np.eye(len(DOORS))[DOORS.index(door)] - self._odds(sign)
            )
        self._updates += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.9**self._updates), self._square / (1 - 0.999**self._updates)
        self._logits += self._learning_rate * mean / (np.sqrt(square) + 1e-8)

"""The part of Stopline that runs inside the assistant. It needs only the standard library."""

from stopline_client.client import Stopline
from stopline_client.questions.difficulty import DifficultyLabeller
from stopline_client.questions.reask import ReaskDetector
from stopline_client.questions.turns import Turn
from stopline_client.request import Request
from stopline_client.routing import Assignment
from stopline_client.tally import Stats
from stopline_client.tickets import feedback_ticket

__all__ = [
    "Assignment",
    "DifficultyLabeller",
    "ReaskDetector",
    "Request",
    "Stats",
    "Stopline",
    "Turn",
    "feedback_ticket",
]

"""Is it solved? Exercises, predictions and mysteries."""

from .grading import Grade, grade
from .predictions import Prediction, predict
from .terms import EXERCISES, Exercise, names

__all__ = ["EXERCISES", "Exercise", "Grade", "Prediction", "grade", "names", "predict"]

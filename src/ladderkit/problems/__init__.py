"""What should a kernel compute? The product, or a `Task` of the reader's own."""

from .custom import Task
from .product import Product
from .task import BaseTask

__all__ = ["BaseTask", "Product", "Task"]

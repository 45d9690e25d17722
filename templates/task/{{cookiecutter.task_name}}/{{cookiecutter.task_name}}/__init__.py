from {{ cookiecutter.task_name }}.task import Data, Example, Task

__all__ = ["Data", "Example", "Task"]

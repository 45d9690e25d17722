{% include cookiecutter.start ~ "/task.py" %}{# Each start has its own, under ../templates. -#}

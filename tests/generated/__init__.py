"""Small random models, on which Lindley's answers are compared with brute force.

`python -m tests.generated FIRST LAST` tries a range of models, and with `--show` prints them.

| Module | Job |
|---|---|
| `families`, `grammar` | Write each model twice: as a user's program, and for the brute force. |
| `custom` | The subclasses and custom distributions that those programs import. |
| `laws`, `brute_force` | The right answers, from NumPy and SciPy alone. |
| `cases` | From a number to a model, its questions and their answers. |
| `judging` | Put the questions to Lindley, and give a verdict. |
| `running` | Judge many models in processes that can be ended. |

Any change to the grammar changes which model a number stands for.
"""

"""The `rerm` command.

Start at `main`, which registers the commands, runs one, and sets the exit code. `commands` and
`flags` declare what each command takes. Its work is the function `run` in the module of its name,
which fills in a `report.Report`. They share `files` for inputs and outputs, and `threats` for
turning flags into a perturbation set.
"""

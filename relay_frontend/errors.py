"""The errors that callers may want to catch by type."""


class UnsupportedOperatorError(NotImplementedError):
    """A model uses operators, or options of them, that cannot be compiled.

    `operators` maps each one to the layers that use it; the model's own `forward` is "".
    """

    _remedy = "custom_convert_map"

    def __init__(self, operators: dict[str, list[str]]) -> None:
        super().__init__(operators)
        self.operators = operators

    def __str__(self) -> str:
        listed = ", ".join(
            f"{name} (in {_places(layers)})" for name, layers in self.operators.items()
        )
        noun = "operator" if len(self.operators) == 1 else "operators"
        return f"cannot compile {len(self.operators)} {noun}: {listed}; see {self._remedy}"


class UnsupportedRelaxError(UnsupportedOperatorError):
    """The same of a graph written by hand, which no converter ever sees."""

    _remedy = "register_op"


def _places(layers: list[str], shown: int = 3) -> str:
    names = [layer or "forward" for layer in dict.fromkeys(layers)]
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest

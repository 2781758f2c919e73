"""The exception for invalid user input. Any other exception is a bug or a system failure."""


class InputError(ValueError):
    """An argument, file or setting that the user supplied is invalid.

    Attributes:
        parameter: the keyword that lifts the restriction, if there is one. The command line
            names the corresponding option.
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter

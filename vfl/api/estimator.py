"""Parameters as constructor keywords and attributes, in the manner of scikit-learn."""

import copy
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec

from parties.algorithm import Algorithm
from protocol.errors import InputError
from vfl.api import aliases
from vfl.api.signatures import constructor_signature
from vfl.config.algorithms import ALGORITHMS, parameters_for
from vfl.config.fields import fields_of


class Estimator:
    """The base class that gives a model its parameters.

    A subclass names its algorithm, and gets its signature, defaults and help from that algorithm's
    fields. The constructor receives only the keywords that were given. It records which those were,
    because they override a job file, and it can tell when a parameter comes under two names.
    """

    algorithm: ClassVar[str]
    __signature__: ClassVar[inspect.Signature | None] = None
    _defaults: ClassVar[dict[str, Any]]
    # Given by the user, though perhaps as the default. Sorted, so that equal models pickle alike.
    _chosen: tuple[str, ...] = ()

    def __init_subclass__(cls, algorithm: str | None = None) -> None:
        if algorithm is None:
            if "__init__" in vars(cls):  # a user's subclass, whose own signature must show
                cls.__signature__ = None
            return
        cls.algorithm = algorithm
        cls.__signature__ = constructor_signature(algorithm)
        cls._defaults = {}
        fields: dict[str, Any] = {}
        for definition in cls._definitions():
            fields |= fields_of(definition.parameters)
            cls._defaults |= msgspec.structs.asdict(definition.parameters())
        help_lines = [
            f"{name}: {field.type.extra_json_schema['description']}"
            for name, field in fields.items()
        ]
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", *help_lines])
        for alias, name in aliases.NAMES.items():
            if name in fields and alias not in fields:
                setattr(cls, alias, _alias_of(name))

    def __init__(self, **parameters: Any) -> None:
        vars(self).update(copy.deepcopy(self._defaults))
        self._update(parameters)

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Any: ...

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every parameter once, under its own name rather than XGBoost's."""
        return {name: getattr(self, name) for name in self._defaults}

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters for the next `fit`. A wrong one raises InputError and changes none.

        XGBoost's spellings work too, but not with None, because its defaults differ from ours.
        """
        if parameters.get("random_state", 0) is None:  # as in scikit-learn, any seed will do
            del parameters["random_state"]
        for alias, value in parameters.items():
            if value is None and alias in aliases.NAMES and alias not in self._defaults:
                raise InputError(
                    f"{alias}=None stands for XGBoost's default, which may not be ours: "
                    "give a number"
                )
        return self._update(parameters)

    def _update(self, given: dict[str, Any]) -> Self:
        given = aliases.with_our_names(given, self._defaults)
        # A default that follows from other parameters changes with them, as in the constructor.
        before = self._defaults_with(self.get_params())
        after = self._defaults_with(self.get_params() | given)
        following = {
            name: value
            for name, value in after.items()
            if value != before[name] == getattr(self, name) and name not in self._chosen
        }
        parameters = following | given
        failures = []
        for definition in self._definitions():
            try:
                parameters_for(definition, self._stated(self.get_params() | parameters))
            except InputError as error:
                failures.append(error)
            else:
                vars(self).update(parameters, _chosen=tuple(sorted({*self._chosen, *given})))
                return self
        raise failures[0]

    def __sklearn_clone__(self) -> Self:
        cloned = type(self)(**copy.deepcopy(self.get_params()))
        cloned._chosen = self._chosen
        return cloned

    def __repr__(self) -> str:
        stated = self._stated(self.get_params())
        keywords = ", ".join(f"{name}={value!r}" for name, value in stated.items())
        return f"{type(self).__name__}({keywords})"

    @classmethod
    def _definitions(cls) -> list[Algorithm[Any]]:
        """Return the algorithm's definitions. Trees have a vertical and a horizontal one."""
        return [definition for definition in ALGORITHMS if definition.name == cls.algorithm]

    def _defaults_with(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return self._defaults | self._definitions()[0].implied(aliases.with_our_values(parameters))

    def _stated(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that differ from the defaults, but never a model object."""
        defaults = {name: repr(value) for name, value in self._defaults_with(parameters).items()}
        return {
            name: value
            for name, value in aliases.with_our_values(parameters).items()
            if repr(value) != defaults.get(name)
            and (name != "model" or name not in defaults or isinstance(value, str))
        }


def _alias_of(name: str) -> property:
    """Make a property that reads and writes the attribute `name`."""
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))

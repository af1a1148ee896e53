"""What is generated from the code agrees with it."""

import ast
import inspect

import pytest

import vfl
from tests.helpers import reference
from vfl.api import models
from vfl.config.algorithms import algorithm_names

STALE = "the code has changed: run `make reference` (python -m tests.helpers.reference)"
CLASSES = [kind for kind in vfl.Model.__subclasses__() if kind.__module__ == models.__name__]


def test_the_constructors_are_up_to_date():
    sources = reference.CONSTRUCTORS.read_text("utf-8"), reference.parameters.constructors()
    if len({ast.dump(ast.parse(source)) for source in sources}) > 1:
        pytest.fail(STALE)


@pytest.mark.parametrize("path", reference.PAGES, ids=lambda path: path.stem)
def test_a_page_of_the_reference_is_up_to_date(path):
    assert path.read_text("utf-8") == reference.PAGES[path](), STALE


def test_every_algorithm_has_a_public_class():
    assert sorted(kind.algorithm for kind in CLASSES) == sorted(algorithm_names())
    assert all(getattr(vfl, kind.__name__) is kind for kind in CLASSES)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_signature_has_the_types_and_the_real_defaults(kind):
    keywords = inspect.signature(kind).parameters
    assert all(one.annotation is not one.empty for one in keywords.values())
    defaults = {name: one.default for name, one in keywords.items()}
    assert kind().get_params().items() <= defaults.items(), STALE
    assert kind(**defaults).get_params() == kind().get_params()


def test_a_users_subclass_shows_its_own_signature():
    class Shallow(vfl.SecureBoost):
        def __init__(self, trees=3):
            super().__init__(trees=trees, depth=1)

    assert list(inspect.signature(Shallow).parameters) == ["trees"]
    assert (Shallow().trees, Shallow().depth) == (3, 1)

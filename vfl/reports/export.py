"""The export of a tree model, which joins all parties' shares into one XGBoost model file."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from parties.algorithm import Contents
from parties.core.labels import Target
from parties.trees.forest import Feature, Forest, Node
from parties.trees.rules import Rule
from protocol.errors import InputError
from protocol.text import Option
from vfl.reports.outputs import OutputKind, check_output, opening, refuse_input, write_outputs
from vfl.store.folder import RunFolder
from vfl.store.runs import leading_folder, party_folders

_OBJECTIVES = {  # XGBoost's name, its parameter group, and that group's setting and default
    "binary": ("binary:logistic", "reg_loss_param", "scale_pos_weight", 1),
    "regression": ("reg:squarederror", "reg_loss_param", "scale_pos_weight", 1),
    "pseudo-huber": ("reg:pseudohubererror", "pseudo_huber_param", "huber_slope", 1),
    "poisson": ("count:poisson", "poisson_regression_param", "max_delta_step", 0.7),
    "gamma": ("reg:gamma", "reg_loss_param", "scale_pos_weight", 1),
    "cox": ("survival:cox", "reg_loss_param", "scale_pos_weight", 1),
    "custom": ("reg:squarederror", "reg_loss_param", "scale_pos_weight", 1),  # gives margins
    "tweedie": ("reg:tweedie", "tweedie_regression_param", "tweedie_variance_power", 1.5),
    "multiclass": ("multi:softprob", "softmax_multiclass_param", "num_class", 0),
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1
# In both formats, an exported model begins with attributes that XGBoost's own models lack.
_OPENING = re.compile(rb"\{.{0,12}learner.{0,12}attributes.{0,12}(classes|categories)", re.DOTALL)
_EXPORTED_MODEL = OutputKind(
    "a model that vfl exported", (".json", ".ubj"), lambda path: bool(_OPENING.match(opening(path)))
)


@dataclass(frozen=True)
class _Input:
    """One of the exported model's features."""

    index: int
    name: str
    feature: Feature


def export_model(run: str | os.PathLike[str], out: str | os.PathLike[str]) -> list[str]:
    """Write the model as JSON or UBJSON, and return the names of its features in order.

    Every party's folder must be inside `run`. Handing a folder over is that party's consent.
    A model with an offset needs that column as XGBoost's `base_margin`.
    """
    path = Path(out)
    refuse_input(path, [file for folder in party_folders(run) for file in folder.own_files()])
    check_output(path, _EXPORTED_MODEL)
    coordinator = leading_folder(run)
    manifest = coordinator.manifest()
    coordinator_contents = coordinator.contents(manifest)
    if manifest.role == "passive" and coordinator_contents.features:
        raise InputError(f"exporting needs every party's folder, and {run} lacks the active one")
    if coordinator_contents.forest is None or coordinator_contents.target is None:
        raise InputError(f"only trees can be exported, and {run} holds {manifest.algorithm}")
    if coordinator_contents.target.calibration and manifest.schema and manifest.schema.offset:
        raise InputError(
            "XGBoost would add the offset uncalibrated: export the run from before its calibration"
        )
    forest = _calibrated(coordinator_contents.forest, coordinator_contents.target)
    parts: dict[str | None, Contents] = {None: coordinator_contents}
    for name, role in manifest.roles.items():
        if role == "passive":
            parts[name] = _partner_contents(coordinator, name)
    features = {party: contents.features for party, contents in parts.items()}
    rules = {party: contents.rules for party, contents in parts.items()}
    inputs = _inputs(features, manifest.name)

    trees: list[dict[str, Any]] = []
    outputs = []
    for tree in forest.trees:
        for value_index in range(len(tree.nodes[0].value)):
            trees.append(_tree(len(trees), tree.nodes, value_index, rules, inputs))
            outputs.append(tree.output + value_index)
    model = _model(
        coordinator_contents.target,
        forest,
        manifest.parameters,
        trees,
        outputs,
        list(inputs.values()),
    )
    content = json.dumps(model, ensure_ascii=False).encode()
    write_outputs({path: _as_ubjson(content) if path.suffix.lower() == ".ubj" else content})
    return [model_input.name for model_input in inputs.values()]


def _as_ubjson(model: bytes) -> bytes:
    try:
        import xgboost
    except ImportError:
        raise InputError(
            "writing .ubj needs XGBoost: pip install 'vfl[xgboost]', or export as .json"
        ) from None
    return bytes(xgboost.Booster(model_file=bytearray(model)).save_raw("ubj"))


def _calibrated(forest: Forest, target: Target) -> Forest:
    """Fold a Platt calibration into the forest. It is linear, so only leaves and base change."""
    if (line := target.calibration) is None:
        return forest
    if line.knots:
        raise InputError(
            "XGBoost's format cannot hold an isotonic calibration: export the run from before it, "
            "or one calibrated with {}",
            Option("method", "platt"),
        )

    def scaled(node: Node) -> Node:
        return replace(node, value=[line.slope * value for value in node.value])

    trees = [replace(tree, nodes=[*map(scaled, tree.nodes)]) for tree in forest.trees]
    return replace(forest, base=line.apply(np.array(forest.base)).tolist(), trees=trees)


def _partner_contents(coordinator: RunFolder, name: str) -> Contents:
    folder = RunFolder(coordinator.path.parent / name)
    if not folder.has_model():
        raise InputError(f"exporting needs every party's folder, and {folder.path} is missing")
    if folder.manifest().run != coordinator.manifest().run:
        raise InputError(
            f"{folder.path} and {coordinator.path} come from different runs of training"
        )
    return folder.contents()


def _inputs(features: dict[Any, Any], coordinator: str) -> dict[tuple[str | None, str], _Input]:
    """Number the features, by owner and column. A name that two parties use gets a party prefix."""
    uses = Counter(feature.name for owned in features.values() for feature in owned)
    inputs: dict[tuple[str | None, str], _Input] = {}
    taken = set()
    for party, owned in features.items():
        for feature in owned:
            name = (
                feature.name
                if uses[feature.name] == 1
                else f"{party or coordinator}.{feature.name}"
            )
            name = re.sub(r"[][<\x00-\x1f]", "_", name)  # XGBoost refuses these
            while name in taken:
                name += "_"
            taken.add(name)
            inputs[party, feature.name] = _Input(len(inputs), name, feature)
    return inputs


def _tree(
    number: int,
    nodes: list[Node],
    value_index: int,
    rules: dict[Any, Sequence[Rule]],
    inputs: dict[tuple[str | None, str], _Input],
) -> dict[str, Any]:
    """Convert one tree to XGBoost's layout. `value_index` picks one of its leaves' outputs."""
    size = len(nodes)
    weights = [node.value[value_index] for node in nodes]
    parents = [_NO_PARENT] * size
    conditions = list(weights)
    columns = [0] * size
    default_left = [0] * size
    going_right: dict[int, list[int]] = {}
    for i, node in enumerate(nodes):
        if node.left:
            rule = rules[node.party][node.record].chosen(node.uses_mirrored)
            column = inputs[node.party, rule.column]
            parents[node.left] = parents[node.left + 1] = i
            columns[i] = column.index
            default_left[i] = int(rule.missing_left)
            conditions[i] = min(max(rule.threshold or 0.0, -_FLOAT32_MAX), _FLOAT32_MAX)
            if rule.threshold is None:
                others = set(rule.others)
                categories = column.feature.categories
                right = [
                    code
                    for code, category in enumerate(categories)
                    if (category in others) == rule.missing_left
                ]
                going_right[i] = right or [len(categories)]  # XGBoost wants at least one
    sizes = [len(codes) for codes in going_right.values()]
    return {
        "id": number,
        "tree_param": _as_text(
            num_nodes=size, num_feature=len(inputs), num_deleted=0, size_leaf_vector=1
        ),
        "parents": parents,
        "left_children": [node.left or -1 for node in nodes],
        "right_children": [node.left + 1 if node.left else -1 for node in nodes],
        "split_indices": columns,
        "split_conditions": conditions,  # in a leaf, its value
        "split_type": [int(i in going_right) for i in range(size)],
        "default_left": default_left,
        "categories": [code for codes in going_right.values() for code in codes],
        "categories_nodes": list(going_right),
        "categories_segments": [0, *itertools.accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "base_weights": weights,
        "loss_changes": [min(node.gain, _FLOAT32_MAX) for node in nodes],
        "sum_hessian": [min(node.cover, _FLOAT32_MAX) for node in nodes],
    }


def _model(
    target: Target,
    forest: Forest,
    parameters: dict[str, Any],
    trees: list[dict[str, Any]],
    outputs: list[int],
    inputs: list[_Input],
) -> dict[str, Any]:
    """Assemble XGBoost's JSON document. `outputs` has the output that each tree adds to."""
    base = np.array([forest.base])
    objective, group, setting, default = _OBJECTIVES[target.objective]
    classes = target.width if target.objective == "multiclass" else 0
    value = classes or parameters.get(setting)
    if value is None:
        value = default
    start = base if classes else target.outputs(base)  # XGBoost stores it as a prediction
    categories = {
        column.name: column.feature.categories
        for column in inputs
        if column.feature.kind == "category"
    }
    booster = {
        "gbtree_model_param": _as_text(num_trees=len(trees), num_parallel_tree=1),
        "iteration_indptr": list(range(0, len(trees) + 1, target.width)),
        "tree_info": outputs,
        "trees": trees,
        "cats": _category_names([model_input.feature.categories for model_input in inputs]),
    }
    learner = {
        "attributes": {"classes": json.dumps(target.classes), "categories": json.dumps(categories)},
        "feature_names": [model_input.name for model_input in inputs],
        "feature_types": [
            "c" if model_input.name in categories else "float" for model_input in inputs
        ],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": _as_text(
            base_score=start[0].tolist(),
            boost_from_average=0,
            num_class=classes,
            num_feature=len(inputs),
            num_target=1,
        ),
        "objective": {"name": objective, group: {setting: str(value)}},
    }
    return {"learner": learner, "version": [3, 1, 0]}


def _category_names(columns: list[tuple[str, ...]]) -> dict[str, Any]:
    """Encode the categories' names, with which XGBoost matches a DataFrame's by name, not code.

    XGBoost 3.2 truncates a DataFrame's names unless they are ASCII. If any name is not, all are
    left out.
    """
    if not any(columns) or not all(name.isascii() for names in columns for name in names):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    return {
        "enc": [
            {
                "offsets": [0, *itertools.accumulate(map(len, names))] if names else [],
                "values": list("".join(names).encode()),
            }
            for names in columns
        ],
        "feature_segments": [0, *itertools.accumulate(map(len, columns))],
        "sorted_idx": [code for names in columns for code in range(len(names))],
    }


def _as_text(**values: object) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}

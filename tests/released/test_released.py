"""What the release's pages and chapters show keeps working. Internal names are not held here."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest
from keyed import keyed

import ladderkit as lk
import released
from ladderkit import cli

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text(encoding="utf-8"))
ATTRIBUTES = [
    (lambda: lk.rung("tiled"), "name label source params block tile shared threads dtype key"),
    (lambda: lk.rung("wmma"), "program multiples precision tensor_maps trusted"),
    (lambda: lk.rung("warp_tiled"), "split_k"),
    (lambda: lk.rung("auto"), "choose"),
    (lambda: lk.rung("tiled").resolve((1, 1, 1)), "kernel program grid fallback"),
    (lambda: lk.verify("naive", (1, 1, 1)), "ok faults ran fallback not_simulated shapes table"),
    (lambda: lk.verify("naive", (1, 1, 1)), "picture notes trials not_tried"),
    (lambda: lk.trace("naive", (1, 1, 1)), "by_line label global_load_sectors fma_share fmas"),
    (lambda: lk.trace("naive", (1, 1, 1)), "blocks shared_bytes spill_bytes stalled_steps"),
    (lambda: lk.occupancy("naive"), "blocks warps fraction limited_by registers spill_bytes"),
    (lambda: lk.occupancy("naive"), "shared threads device beside"),
    (lambda: lk.review("naive"), "findings"),
    (lambda: lk.sass("naive"), "count opcodes excerpt main_loop"),
    (lambda: lk.benchmark("tiled", live=False), "dims rows origin missing card"),
    (lambda: lk.measure("x", dict, live=False), "value origin"),
    (lambda: lk.predict("08_one_mma", 1, 1), "ok guess actual why holds"),
    (lambda: lk.grade("02_first_kernel", "naive"), "ok right mark tier"),
    (lambda: lk.mystery(1), "cell edit"),
]


def arguments(function):
    """Each parameter's name, kind and, where it has one, default."""
    return [
        [each.name, each.kind.name] + ([] if each.default is each.empty else [repr(each.default)])
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_name_is_where_it_was_shown(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize(("name", "then"), SURFACE["arguments"].items())
def test_arguments_keep_their_names_places_and_defaults(name, then):
    required = [each[0] for each in then if len(each) < 3]  # These may gain a default.
    now = arguments(pkgutil.resolve_name(name))
    now = [each[:2] if each[0] in required else each for each in now]
    positional = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert [each for each in then if each not in now] == []
    new = [each for each in now if each not in then and each[1] != "VAR_KEYWORD"]
    assert [each for each in new if len(each) < 3] == []  # They are optional.


@pytest.mark.parametrize(("make", "names"), ATTRIBUTES)
def test_results_keep_their_attributes(make, names):
    result = make()
    assert [name for name in names.split() if not hasattr(result, name)] == []


@pytest.mark.parametrize(("command", "flags"), SURFACE["flags"].items())
def test_commands_keep_their_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    shown = capsys.readouterr().out.replace(",", " ").split()
    assert [flag for flag in flags.split() if flag not in shown] == []


def test_keys_keep_their_text():
    """Only a change to a rung's CUDA may change a line of these."""
    assert {name: kernel.key for name, kernel in keyed().items()} == SURFACE["keys"]


@pytest.fixture(scope="module")
def exercises(tmp_path_factory):
    if not released.is_at_hand():
        pytest.skip("needs the repository's history")
    return released.extract("kernels/exercises", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("name", lk.exercises.names())
def test_released_terms_load_and_their_solution_still_passes(exercises, name):
    if not (exercises / f"{name}.json").exists():
        pytest.skip("is newer than the release")
    terms = lk.exercises.Exercise.named(exercises / f"{name}.json")
    then, now = terms.launched(exercises / f"{name}.cu"), lk.exercises.Exercise.named(name)
    if then.key != now.solution().key:  # tests/exercises/ grades today's.
        assert (result := lk.grade(name, then)).ok, result

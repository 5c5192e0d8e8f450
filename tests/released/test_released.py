"""What was released keeps working. These tests may gain cases, and never lose one."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

import ladderkit as lk
import released
from ladderkit import cli

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text(encoding="utf-8"))
ATTRIBUTES = [
    (lambda: lk.rung("tiled"), "name label source params block tile shared threads dtype key"),
    (lambda: lk.rung("wmma"), "program multiples precision rows_on square is_rung"),
    (lambda: lk.verify("naive", (1, 1, 1)), "ok faults ran fallback not_simulated shapes table"),
    (lambda: lk.verify("naive", (1, 1, 1)), "picture notes trials"),
    (lambda: lk.trace("naive", (1, 1, 1)), "by_line label global_load_sectors fma_share fmas"),
    (lambda: lk.occupancy("naive"), "blocks warps fraction limited_by registers spill_bytes"),
    (lambda: lk.occupancy("naive"), "shared threads device"),
    (lambda: lk.benchmark("tiled", live=False), "dims rows origin missing"),
    (lambda: lk.measure("x", dict, live=False), "value origin"),
    (lambda: lk.predict("08_one_mma", 1, 1), "ok guess actual why"),
]


def spelled(default):
    """A default of the whole ladder grows with it, and must keep the released rungs in order."""
    if default is lk.LADDER:
        default = tuple(name for name in default if name != "mma")
    return [] if default is inspect.Parameter.empty else [repr(default)]


def arguments(function):
    """Each parameter's name, kind and, where it has one, default."""
    return [
        [each.name, each.kind.name, *spelled(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize(("name", "members"), SURFACE["modules"].items())
def test_a_module_imports_by_its_old_path_with_its_names(name, members):
    module = importlib.import_module(f"ladderkit.{name}".rstrip("."))
    assert [member for member in members.split() if not hasattr(module, member)] == []
    assert not name or hasattr(lk, name)


def test_importing_the_occupancy_module_leaves_the_function():
    from ladderkit.occupancy import occupancy

    assert lk.occupancy is occupancy


@pytest.mark.parametrize(("name", "then"), SURFACE["arguments"].items())
def test_arguments_keep_their_names_places_and_defaults(name, then):
    required = [each[0] for each in then if len(each) < 3]  # These may gain a default.
    now = arguments(pkgutil.resolve_name(name))
    now = [each[:2] if each[0] in required else each for each in now]
    positional = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert [each for each in then if each not in now] == []
    assert [each for each in now if each not in then and len(each) < 3] == []  # New ones: optional.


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


def test_a_saved_benchmark_of_format_1_loads_whole():
    path = HERE / "benchmark_format_1.json"
    loaded, saved = lk.Benchmark.load(path), json.loads(path.read_text(encoding="utf-8"))
    assert saved["format_version"] == 1 and json.loads(loaded.to_json()) == saved
    assert "Recorded on NVIDIA H100" in repr(loaded) and "wmma compute-only" in repr(loaded)


@pytest.fixture(scope="module")
def exercises(tmp_path_factory):
    if not released.is_at_hand():
        pytest.skip("needs the repository's history")
    return released.extract("kernels/exercises", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("name", SURFACE["exercises"])
def test_a_released_solution_still_passes(exercises, name):
    terms = json.loads((exercises / f"{name}.json").read_text(encoding="utf-8"))
    result = lk.grade(name, lk.Kernel(exercises / f"{name}.cu", **terms["launch"]))
    assert result.ok, result

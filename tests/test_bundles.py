"""Bundles: what `opsmith build` writes, that it serves every call, and that bad ones never run."""

import json
import shutil
import zlib

import pytest
from kinds import needs_gpu
from planning import plan_call
from processes import ROOT, output_of, run_python
from random_calls import CALLS, Draw
from test_frameworks import RESULTS, arguments

from opsmith.backends import bundles
from opsmith.cli.common import built_in
from opsmith.toolchain import contents

OWN = f"{ROOT}/examples/own_operator.py:soft_clip"
FUNCTIONS = ["logit", "gather", OWN]

# Shapes, strides, dtypes and scalars that the build never saw.
PROGRAM = """
    import runpy, sys
    import numpy as np
    import opsmith
    soft_clip = runpy.run_path({example!r})["soft_clip"]
    put, get = {put}, {get}
    x = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4, 5, 6, 7))
    for own in (x, x.astype("f4"), x.astype("f4").reshape(-1, 70)):
        for pick in (lambda x: x, lambda x: x.swapaxes(0, -1)[1:, ::2]):
            view, held = pick(own), pick(put(own))
            assert np.allclose(get(opsmith.logit(held, 0.01)), np.log(view / (1 - view)), atol=1e-6)
            assert np.allclose(get(soft_clip(held, limit=0.5)), np.tanh(2 * view) / 2)
            assert (get(opsmith.gather(held, put(np.int8([1, -1])), 1)) == view[:, [1, -1]]).all()
    print(sorted({{"numba", "triton"}} & set(sys.modules)))
"""
ON_CPU = PROGRAM.format(example=OWN.split(":")[0], put="np.asarray", get="np.asarray")
ON_GPU = PROGRAM.format(
    example=OWN.split(":")[0],
    put="lambda x: __import__('torch').from_numpy(x).cuda()",
    get="lambda x: x.cpu().numpy()",
)
LOGIT = "import numpy as np, opsmith; print(opsmith.logit(np.full(2, 0.5)))"


def build(folder, *options, **environment):
    process = run_python(
        "-m",
        "opsmith",
        "build",
        *options,
        "-o",
        folder,
        "--json",
        TRITON_INTERPRET=0,
        **environment,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    build(folder, *FUNCTIONS, "--no-tuned", OPSMITH_NO_COMPILE=1)
    return folder


@pytest.fixture
def alone(tmp_path):
    """The settings of a machine that has neither a cache nor leave to compile."""
    return {"OPSMITH_CACHE_DIR": tmp_path / "cache", "OPSMITH_NO_COMPILE": 1}


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "a copy")


def test_a_cpu_bundle_serves_any_call_without_numba(bundle, alone, tmp_path):
    assert output_of(ON_CPU, OPSMITH_BUNDLES=bundle, **alone) == "[]"
    assert not (tmp_path / "cache").exists()


def test_an_sm_90_bundle_is_built_without_a_gpu(tmp_path):
    (report,) = build(tmp_path, "logit", "--target", "sm_90", "--no-tuned", CUDA_VISIBLE_DEVICES="")
    cubins = list(tmp_path.glob("sm_90/binaries/general.*.bin"))
    assert len(cubins) == report["binaries"] - 1  # all but the host's launcher
    assert all(b"\n\x7fELF" in cubin.read_bytes() for cubin in cubins)


@needs_gpu
def test_an_sm_90_bundle_runs_with_no_compile(tmp_path, alone):
    build(tmp_path, *FUNCTIONS, "--target", "sm_90", CUDA_VISIBLE_DEVICES="")
    assert "numba" not in output_of(ON_GPU, OPSMITH_BUNDLES=tmp_path, **alone)


def test_a_bundle_comes_before_a_warm_cache_and_tuned_before_general(copy):
    program = """
        import numpy as np, opsmith
        x = np.ones((32, 128), "f4")
        opsmith.logit(x)
        print(opsmith.plan(opsmith.logit, x).tiling_key)
    """
    tuned = output_of(program)
    assert output_of(program, OPSMITH_BUNDLES=copy) != tuned
    build(copy, "logit")
    assert output_of(program, OPSMITH_BUNDLES=copy / "cpu") == tuned
    listed = json.loads((copy / "cpu/ascendc_config.json").read_text())
    assert [item["name"] for item in listed] == ["Logit", "Gather", "SoftClip"]


def test_a_call_that_is_named_gets_its_tuned_binaries(copy):
    program = """
        import opsmith
        x = opsmith.TensorSpec((90, 3), "f4", strides=(4, 1))
        print(opsmith.plan(opsmith.logit, x).tiling_key)
    """
    tuned = output_of(program)
    assert output_of(program, OPSMITH_BUNDLES=copy) != tuned
    build(copy, "logit", "--no-tuned", "--call", "logit f32[90, 3]@[4,1] eps=0.1")
    assert output_of(program, OPSMITH_BUNDLES=copy) == tuned


def test_a_large_general_call_warns_and_tuned_binaries_can_be_preferred(bundle, alone):
    program = """
        import warnings, opsmith
        with warnings.catch_warnings(record=True) as caught:
            plans = [opsmith.plan(opsmith.logit, opsmith.TensorSpec([n], "f4")) for n in (9, 2**24)]
        print(plans[1].tiling_key, sum("OPSMITH_PREFER_TUNED" in str(w.message) for w in caught))
    """
    tuned, _ = output_of(program).split()
    general, warnings = output_of(program, OPSMITH_BUNDLES=bundle).split()
    assert (general != tuned, warnings) == (True, "1")
    preferring = {"OPSMITH_BUNDLES": bundle, "OPSMITH_PREFER_TUNED": 1}
    assert output_of(program, **preferring) == f"{tuned} 0"
    assert output_of(program, **preferring, **alone) == f"{general} 0"


def test_a_miss_is_a_clear_error(bundle, alone):
    process = run_python("-c", LOGIT.replace("logit", "cumsum"), OPSMITH_BUNDLES=bundle, **alone)
    assert "opsmith.cumsum: no bundle or cache has" in process.stderr
    assert "OPSMITH_NO_COMPILE" in process.stderr


def resealed(**changes):
    def change(folder):
        manifest = json.loads((folder / "bundle.json").read_text())
        (folder / "bundle.json").write_text(json.dumps(bundles.sealed(manifest | changes)))

    return change


def rewritten(pattern, change):
    return lambda folder: [f.write_bytes(change(f.read_bytes())) for f in folder.glob(pattern)]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (rewritten("binaries/map.*", lambda code: code[:-1] + b"x"), "checksum is wrong"),
        (rewritten("bundle.json", lambda text: text[:100]), "cannot be read"),
        (rewritten("bundle.json", lambda text: text.replace(b"Logit", b"Logic")), "is damaged"),
        (lambda folder: shutil.rmtree(folder / "binaries"), "No such file"),
        (lambda folder: shutil.rmtree(folder.parent), "cannot be read"),
        (resealed(format=3), "it has format 3, which needs a newer opsmith"),
        (resealed(binaries=["map"]), "is damaged"),
        (resealed(cpu=None), "is damaged"),
        (rewritten("bundle.json", lambda text: b"[" * 10**5), "cannot be read"),
        (resealed(source="0"), "another version of opsmith"),
        (resealed(platform="plan9 mips"), "its platform is plan9 mips"),
        (resealed(cpu={"name": "generic", "features": "+warp"}), "this one lacks: warp"),
        (resealed(cpu={"name": "future", "features": ""}), "built for a future CPU"),
    ],
)
def test_a_damaged_or_foreign_bundle_is_never_run(copy, alone, spoil, reason):
    spoil(copy / "cpu")
    process = run_python("-c", LOGIT, OPSMITH_BUNDLES=copy, **alone)
    assert reason in process.stderr
    assert "MissingBinary" in process.stderr


def test_the_next_bundle_or_the_compiler_stands_in_for_a_damaged_one(bundle, copy, alone):
    rewritten("binaries/*.o", lambda code: code[:50])(copy / "cpu")
    assert output_of(LOGIT, OPSMITH_BUNDLES=f"{copy}:{bundle}", **alone) == "[0. 0.]"
    assert output_of(LOGIT, OPSMITH_BUNDLES=copy) == "[0. 0.]"


def test_the_configs_of_a_chip_are_those_of_cann(tmp_path):
    build(tmp_path, "logit", "--target", "Atlas A2")
    folder = tmp_path / "ascend910b"
    config = json.loads((folder / "logit_binary.json").read_text())
    port = {"index": 0, "dtype": "float16", "format": "ND", "paramType": "required", "shape": [-2]}
    port["format_match_mode"] = "FormatAgnostic"
    names = [entry.pop("bin_filename") for entry in config["op_list"]]
    assert (config["op_type"], len(set(names))) == ("Logit", 3)
    assert all((folder / "binaries" / f"{name}.json").exists() for name in names)
    assert config["op_list"][0] == {
        "inputs": [{"name": "input", **port}],
        "outputs": [{"name": "output", **port}],
        "attrs": [{"name": "eps", "dtype": "float", "value": 0.0}],
    }
    assert (folder / "logit_simplified_key.ini").read_text() == "[Logit]\ndefault=0\n"
    units = ["ascend950", "ascend910_93", "ascend910b"]
    listed = json.loads((folder / "ascendc_config.json").read_text())
    assert listed == [{"name": "Logit", "compute_units": units, "auto_sync": True}]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("function", CALLS)
def test_an_operators_general_kernels_cover_every_call(function, target):
    target, _ = contents.find_target(target)
    entries = contents.entries(built_in()[function], target, None, tuned=False)
    held = {kernel for entry in entries for kernel in entry.general}
    dtypes, draw = CALLS[function]
    calls = [arguments(case) for case in RESULTS if case["op"] == function]
    for dtype in dtypes:
        calls += [(draw(Draw(zlib.crc32(f"{dtype} {n}".encode()), dtype)), {}) for n in range(8)]
    plans = [plan_call(target.general(), function, *args, **named)[0] for args, named in calls]
    assert {kernel.signature() for kernel in contents.kernels(plans) - held} == set()


def rebuild(folder):
    return run_python("-m", "opsmith", "build", "logit", "--no-tuned", "-o", folder)


def test_a_rebuild_repairs_damage_reports_losses_and_keeps_other_files(bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "copy") / "cpu"
    whole = (binary := next(folder.glob("binaries/gather*.o"))).read_bytes()
    binary.write_bytes(b"cut")
    assert "all of it was rebuilt" in rebuild(folder.parent).stderr
    assert binary.read_bytes() == whole
    others = [folder / "binaries/notes.txt", folder / "my_binary.json"]
    for path in (*others, folder / "bundle.json"):
        path.write_text("text")
    assert "it no longer has gather, soft_clip" in rebuild(folder.parent).stderr
    assert [path.read_text() for path in others] == ["text", "text"]
    assert not [*folder.glob("**/[gG]ather*")]


def test_a_build_refuses_a_folder_that_is_not_for_it(bundle, tmp_path):
    assert "give the one above it" in rebuild(bundle / "cpu").stderr
    (tmp_path / "cpu").mkdir()
    (foreign := tmp_path / "cpu/bundle.json").write_text('{"name": "app"}')
    assert "is not opsmith's" in rebuild(tmp_path).stderr
    assert "is not a folder" in rebuild(foreign).stderr
    assert foreign.read_text() == '{"name": "app"}'


def test_an_operator_cannot_take_anothers_name(tmp_path):
    (tmp_path / "own.py").write_text("import opsmith\n@opsmith.elementwise\ndef logit(x): return x")
    arguments = ["build", f"{tmp_path / 'own.py'}:logit", "-o", tmp_path / "bundle"]
    assert "two operators are called logit" in run_python("-m", "opsmith", *arguments).stderr
    assert not (tmp_path / "bundle").exists()

"""Tensors by name, in the .npz and .safetensors files that NumPy and the safetensors package write and read."""

import io
import json
import os
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from harness import EXECUTABLE, assert_agrees, integers, operands, product, zero_operands

C = np.arange(6, dtype=np.float32).reshape(2, 3)
ENTRY = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.comment = comment
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def npy(array):
    return npz(np.save, arr=array)


def with_header(header, data=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + (C.tobytes() if data is None else data)


def patched(contents, marker, offset, replacement):
    at = contents.index(marker) + offset
    return contents[:at] + replacement + contents[at + len(replacement) :]


WRITERS = {
    "x.npz": npz,
    "small.npz": lambda **arrays: npz(np.savez_compressed, **arrays),
    "x.safetensors": lambda **arrays: safetensors.numpy.save(arrays, metadata={"format": "np"}),
}


def copy(evtc, source, *options, shape=(2, 3), **expected):
    """Has `source` come back as d.npy, in f32."""
    words = [*evtc.bind(zero_operands(*shape)), "--in", f"C={source}", "--out", "D=d.npy", *options]
    return evtc("run", "-e", "D: f32 = C - accum", *words, **expected)


def every_value(name):
    kind = np.dtype(NARROW[name])
    count = 16 if name in ("e2m1", "i4", "u4") else 256**kind.itemsize
    return np.arange(count).astype(f"u{kind.itemsize}").view(kind).reshape(4, -1)


@pytest.mark.parametrize("file", WRITERS)
def test_every_numpy_type_is_read_by_name(evtc, file):
    arrays = {f"a/b:{code}.größe": (C + at).astype(code) for at, code in enumerate("?bBhHiIqQefd")}
    (evtc.folder / file).write_bytes(WRITERS[file](**arrays))
    for name, array in arrays.items():
        copy(evtc, f"{file}:{name}")
        assert_agrees(evtc.load("d.npy"), array)


@pytest.mark.parametrize("name", NARROW)
def test_every_value_of_the_types_that_numpy_lacks(evtc, name):
    values = every_value(name)
    (evtc.folder / "x.npz").write_bytes(npz(np.savez_compressed, C=np.asfortranarray(values), other=C))
    if name not in ("bf16", "e5m2"):
        assert "does not record" in copy(evtc, "x.npz", shape=values.shape, status=2).err
    copy(evtc, "x.npz", *([] if name in ("bf16", "e5m2") else ["--type", f"C={name}"]), shape=values.shape)
    with np.errstate(invalid="ignore"):
        assert_agrees(evtc.load("d.npy"), values.astype(np.float32))


@pytest.mark.parametrize("name", NARROW)
def test_every_value_comes_back_from_a_wider_file(evtc, name):
    with np.errstate(invalid="ignore"):
        values = every_value(name).astype(np.float32)
    np.save(evtc.folder / "c.npy", values)
    copy(evtc, "c.npy", "--type", f"C={name}", shape=values.shape)
    assert_agrees(evtc.load("d.npy"), values)


def test_opaque_bytes_are_not_taken_for_a_type_that_they_cannot_be(evtc):
    np.save(evtc.folder / "c.npy", C.astype(ml_dtypes.float8_e4m3fn))
    for asked in ("f16", "e5m2", "u8"):
        assert "does not record" in copy(evtc, "c.npy", "--type", f"C={asked}", status=2).err
    assert "so it is not e2m1" in copy(evtc, "c.npy", "--type", "C=e2m1", status=2).err
    assert "taken for e4m3" in copy(evtc, "c.npy", "--type", "C=e4m3").err


@pytest.mark.parametrize(
    ("name", "torch_name"),
    [
        ("bf16", "bfloat16"),
        ("e4m3", "float8_e4m3fn"),
        ("e5m2", "float8_e5m2"),
        ("e8m0", "float8_e8m0fnu"),
        ("e2m1", "float4_e2m1fn_x2"),
    ],
)
def test_pytorchs_narrow_types_both_ways(evtc, name, torch_name):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    values = every_value(name)
    bits = values.view(np.uint8)
    bits = bits[:, ::2] | bits[:, 1::2] << 4 if name == "e2m1" else bits
    save_file({"w": torch.from_numpy(bits).view(getattr(torch, torch_name))}, evtc.folder / "x.safetensors")
    inputs = [*evtc.bind(zero_operands(*values.shape)), "--in", "C=x.safetensors:w"]
    program = f"D: f32 = C - accum; E: {name} = C - accum"
    assert "read as" not in evtc("run", "-e", program, *inputs, "--out", "y.safetensors").err

    written = load_file(evtc.folder / "y.safetensors")
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
        assert_agrees(written["D"].numpy(), expected)
    assert written["E"].dtype == getattr(torch, torch_name)
    finite = np.isfinite(expected)[:, :: 2 if name == "e2m1" else 1].repeat(values.itemsize, axis=1)
    assert_agrees(written["E"].view(torch.uint8).numpy()[finite], bits[finite])


def test_a_stored_output_keeps_its_bits_in_any_order(evtc):
    values = every_value("e5m2")
    np.save(evtc.folder / "c.npy", np.asfortranarray(values))
    inputs = [*evtc.bind(zero_operands(1, 64)), "--in", "Cache=c.npy"]
    evtc("run", "-e", "Cache[:1] = accum", *inputs, "--out", "y.safetensors")
    [(_, written)] = safetensors.deserialize((evtc.folder / "y.safetensors").read_bytes())
    assert bytes(written["data"]) == bytes(64) + values[1:].tobytes()


def test_outputs_share_a_file_that_the_package_reads(evtc):
    inputs = operands(3, 5, 4)
    program = "P = accum > 0; D = accum; S = sum(accum); N: i4 = accum; F: e2m1 = sign(accum); L: i64 = accum"
    program += "; Z = accum[:0]; own = -accum"
    outputs = ["--out", 'D=y.safetensors:a "quoted":name', "--out", "y.safetensors", "--out", "own=own.npy"]
    evtc("run", "-e", program, *evtc.bind(inputs), *outputs)
    accum = product(inputs)
    expected = {
        "P": accum > 0,
        'a "quoted":name': np.float16(accum),
        "S": np.float32(accum.sum()),
        "N": np.int8(accum.clip(-8, 7)),
        "F": np.float16(np.sign(accum)),
        "L": np.int64(accum),
        "Z": np.float16(accum[:0]),
    }
    written = safetensors.numpy.load_file(evtc.folder / "y.safetensors")
    assert {name: array.dtype for name, array in written.items()} == {n: a.dtype for n, a in expected.items()}
    for name, array in expected.items():
        assert_agrees(written[name], array)
    assert_agrees(evtc.load("own.npy"), -accum)


@pytest.mark.parametrize("file", WRITERS)
def test_a_file_alone_gives_every_name_that_has_no_other_binding(evtc, file):
    inputs = {**operands(2, 3, 4), "C": C, "s": np.array(9, np.float32), "Cache": -C, "at": np.int32([1, -1])}
    (evtc.folder / file).write_bytes(WRITERS[file](**inputs, unused=C))
    words = ["-e", "C = accum * s + C; Cache[at] = accum; return C, Cache", "--in", file, "--in", "s=2"]
    evtc("run", *words, "--out", "y.safetensors")
    written = safetensors.numpy.load_file(evtc.folder / "y.safetensors")
    assert_agrees(written["C"], product(inputs) * 2 + C)
    assert_agrees(written["Cache"], [-C[0], product(inputs)[0]])

    runs = evtc.json("check", *words, "--against", "y.safetensors")["runs"]
    assert len(runs[0]["outputs"]) == 2
    (evtc.folder / "wrong.npz").write_bytes(npz(C=written["C"] + 1, right=written["C"]))
    evtc("check", *words, "--against", "wrong.npz", status=1)
    evtc("check", *words, "--against", "C=wrong.npz:right")


def test_against_takes_opaque_bytes_for_the_outputs_type(evtc):
    inputs = operands(2, 3, 4)
    for sign, status in ((1, 0), (-1, 1)):
        np.savez(evtc.folder / "theirs.npz", D=(sign * product(inputs)).astype(ml_dtypes.float8_e4m3fn))
        evtc("check", "-e", "D: e4m3 = accum", *evtc.bind(inputs), "--against", "theirs.npz", status=status)


def test_a_layer_of_a_checkpoint_in_shards(on_device):
    x, weight, bias = (integers(shape, ml_dtypes.bfloat16) for shape in [(5, 16), (8, 16), (8,)])
    folder = on_device.folder / "a:model"
    folder.mkdir()
    safetensors.numpy.save_file({"fc.weight": weight, "x": x}, folder / "1.safetensors")
    safetensors.numpy.save_file({"fc.bias": bias}, folder / "2.safetensors")
    shards = {"fc.weight": "1.safetensors", "x": "1.safetensors", "fc.bias": "2.safetensors", "z": "absent.safetensors"}
    (folder / "index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}, indent=2))
    names = {"A": "x", "B": "fc.weight", "bias": "fc.bias"}
    inputs = {name: f"a:model/index.json:{tensor}" for name, tensor in names.items()}
    expected = x.astype(np.float32) @ weight.astype(np.float32).T + bias.astype(np.float32)
    assert_agrees(on_device.run("D = A @ transpose(B) + bias", inputs), expected)


@pytest.mark.parametrize("file", WRITERS)
def test_a_pipe_gives_several_tensors(evtc, file):
    inputs = operands(2, 3, 4)
    contents = WRITERS[file](x=inputs["A"], B=inputs["B"])
    evtc("run", "-e", "D = accum", "--in", "A=-:x", "--in", "-", "--out", "D=d.npy", stdin=contents)
    assert_agrees(evtc.load("d.npy"), product(inputs))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip64_comments_other_members_and_long_streams(evtc, monkeypatch, method):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    large = np.random.default_rng(0).standard_normal((700, 1000), np.float32)
    contents = zipped(
        {"README": "text" * 99, "first.npy": npy(C), "C.npy": npy(large)}, method, b"PK\5\6, in a comment" * 9
    )
    assert b"PK\6\6" in contents
    (evtc.folder / "x.npz").write_bytes(contents)
    copy(evtc, "x.npz", shape=large.shape)
    assert_agrees(evtc.load("d.npy"), large)


def write_far_safetensors(file, hole):
    first = {"dtype": "U8", "shape": [hole], "data_offsets": [0, hole]}
    file.write(with_header({"first": first, "C": {**ENTRY, "data_offsets": [hole, hole + 24]}}, b""))
    file.seek(hole, os.SEEK_CUR)
    file.write(C.tobytes())


def write_far_npz(file, hole):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("first.npy", npy(-C))
        archive.start_dir += hole
        archive.writestr("C.npy", npy(C))


@pytest.mark.parametrize("write", [write_far_safetensors, write_far_npz])
def test_a_tensor_of_a_huge_file_is_read_without_the_rest(evtc, write):
    """The file is sparse, and the run may not have a tenth of its size in memory."""
    with open(evtc.folder / "huge", "wb") as file:
        write(file, 100 << 30)
    words = ["run", "-e", "D = accum + C", *evtc.bind(zero_operands(2, 3)), "--in", "C=huge", "--out", "D=d.npy"]
    limited = ["sh", "-c", 'ulimit -v 8000000 && exec "$@"', "sh", EXECUTABLE, *words, "--device", "cpu"]
    subprocess.run(limited, cwd=evtc.folder, env={**evtc.environment, "OMP_NUM_THREADS": "1"}, check=True)
    (evtc.folder / "huge").unlink()
    assert_agrees(evtc.load("d.npy"), C)


GOOD, STORED, DEFLATED = with_header({"C": ENTRY}), zipped({"C.npy": npy(C)}), zipped({"C.npy": npy(C)}, 8)
BAD_FILES = {
    "safetensors": {
        "cut in the length": (GOOD[:5], "truncated"),
        "cut in the header": (GOOD[:20], "ends inside its header"),
        "cut in the data": (GOOD[:-1], "is truncated: its header describes"),
        "longer than its tensors": (GOOD + b"\0", "is damaged: its header describes"),
        "oversized header": (b"\0\0\0\0\0\1\0\0{}", "oversized header: 1099511627776 bytes"),
        "too many values": (with_header(b'{"C":[' + b"{}," * (1 << 21)), "over 2097152 values"),
        "no JSON": (with_header(b'{"C": nothing}'), "damaged header: invalid token"),
        "no UTF-8": (with_header(b'{"\xff": 1}'), "damaged header"),
        "deep JSON": (with_header(b'{"C":' + b"[" * 100_000), "depth"),
        "a list": (with_header([]), "no JSON object"),
        "a name twice": (with_header(b'{"C": 1, "C": 2}'), "duplicate"),
        "no tensors": (with_header({}, b""), "holds no tensors"),
        "no shape": (with_header({"C": {**ENTRY, "shape": None}}), "'C' needs a dtype"),
        "falling offsets": (with_header({"C": {**ENTRY, "data_offsets": [24, 0]}}), "rising"),
        "overlap": (with_header({"C": ENTRY, "\x1b[2J": ENTRY}), "overlaps"),
        "gap": (with_header({"C": {**ENTRY, "data_offsets": [4, 24]}}), "follows a gap"),
        "wrong shape": (with_header({"C": {**ENTRY, "shape": [2, 4]}}), "takes 32 bytes, but it has 24"),
        "fraction": (with_header({"C": {**ENTRY, "shape": [2, 3.5]}}), "whole numbers"),
        "negative extent": (with_header({"C": {**ENTRY, "shape": [-2, -3]}}), "negative"),
        "wrapping shape": (with_header({"C": {**ENTRY, "shape": [2**62 + 2, 3]}}), "too large"),
        "nine dimensions": (with_header({"C": {**ENTRY, "shape": [1] * 8 + [6]}}), "more than 8"),
        "complex": (with_header({"C": {**ENTRY, "dtype": "C64"}}), "holds C64"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        "web page": (b"<!DOCTYPE html><html>", "is not a"),
    },
    "npz": {
        "cut": (STORED[:-30], "truncated"),
        "empty": (zipped({}), "holds no tensors"),
        "flipped bit": (patched(STORED, C.tobytes(), 5, b"\1"), "checksum"),
        "bad stream": (patched(DEFLATED, b"C.npy", 5, b"\xff\xff"), "invalid block type"),
        "short stream": (patched(DEFLATED, b"PK\1\2", 20, b"\x10"), "ends early"),
        "claims too much": (patched(DEFLATED, b"PK\1\2", 24, b"\0\0\0\xf0"), "cannot hold"),
        "no zip64 sizes": (patched(STORED, b"PK\1\2", 24, b"\xff" * 4), "zip64"),
        "past the end": (patched(STORED, b"PK\1\2", 20, b"\0\0\1\0"), "past the end"),
        "lost header": (patched(STORED, b"PK\1\2", 42, b"\1"), "header is missing"),
        "lost entry": (patched(STORED, b"PK\5\6", 10, b"\2"), "lacks an entry"),
        "lost directory": (patched(STORED, b"PK\5\6", 16, b"\0\0\1\0"), "directory reaches past"),
        "encrypted": (patched(STORED, b"PK\1\2", 8, b"\1"), "encrypted"),
        "bzip2": (zipped({"C.npy": npy(C)}, zipfile.ZIP_BZIP2), "method 12"),
        "a name twice": (zipped({"C.npy": npy(C), "X.npy": npy(C)}).replace(b"X.npy", b"C.npy"), "two tensors"),
        "no array": (zipped({"C.npy": "some text"}), "not a .npy file"),
        "more than an array": (zipped({"C.npy": npy(C) + bytes(1 << 20)}, 8), "longer than its array"),
        "objects": (npz(C=C.astype(object)), "pickled"),
        "torch.save": (zipped({"model/data.pkl": ""}), "torch.save"),
    },
    "json": {
        "a configuration": (b'{"hidden_size": 8}', "no weight_map"),
        "cut": (b'{"weight_map": {', "damaged index"),
        "a shard elsewhere": (b'{"weight_map": {"C": "../c.safetensors"}}', "beside the index"),
    },
}


@pytest.mark.parametrize(("extension", "name"), [(each, name) for each in BAD_FILES for name in BAD_FILES[each]])
def test_a_bad_archive_is_refused_with_the_cause(evtc, extension, name):
    contents, cause = BAD_FILES[extension][name]
    (evtc.folder / f"x.{extension}").write_bytes(contents)
    message = copy(evtc, f"x.{extension}", status=2).err
    assert cause in message
    assert f"'x.{extension}" in message
    assert "\x1b" not in message
    assert not (evtc.folder / "d.npy").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--in C=m.safetensors:layers.17.up.weight", "the nearest of its 60 are 'model.layers.17.up.weight'"),
        ("--in C=m.safetensors", "has no tensor 'C'"),
        ("--in C=absent.safetensors:w", "No such file"),
        ("--in C=A.npy:w", "leave out ':w'"),
        ("--in m.safetensors", "has none of the names A, B, C"),
        ("--in A.npy", "takes NAME=VALUE"),
        ("--in c.npz --in ./c.npz", "both 'c.npz' and './c.npz' have 'C'"),
        ("--in c.npz --out d.npy", "or a .safetensors file"),
        ("--in c.npz --out y.safetensors --out z.safetensors", "only one file"),
        ("--in c.npz --out y.safetensors --out D=d.npz", "only to .safetensors"),
        ("--in c.npz --out y.safetensors --out D=y.safetensors:E", "two outputs are to be 'E'"),
        ("--in c.npz --out y.safetensors --out D=./y.safetensors", "one file"),
        ("--in c.npz --out y.safetensors --out D=y.safetensors:__metadata__", "reserved"),
        (
            "--in c.npz --out y.safetensors --out D=m.safetensors:new",
            "'model.layers.0.down.weight', which would be lost",
        ),
    ],
)
def test_mistakes_in_naming_write_nothing(evtc, options, cause):
    layers = {f"model.layers.{layer}.{part}.weight": C for layer in range(30) for part in ("up", "down")}
    safetensors.numpy.save_file(layers, evtc.folder / "m.safetensors")
    np.savez(evtc.folder / "c.npz", C=C)
    words = ["run", "-e", "D = accum + C; E = -accum", *evtc.bind(operands(2, 3, 4)), *options.split()]
    before = {path: path.read_bytes() for path in evtc.folder.iterdir()}
    evtc.refuses(*words, saying=cause)
    assert {path: path.read_bytes() for path in evtc.folder.iterdir()} == before


def test_an_input_with_named_tensors_is_not_replaced_by_one_array(evtc):
    contents = safetensors.numpy.save(operands(2, 3, 4))
    (evtc.folder / "blob").write_bytes(contents)
    evtc.refuses("run", "-e", "D = accum", "--in", "blob", "--out", "D=./blob", saying="would be lost")
    assert (evtc.folder / "blob").read_bytes() == contents


def test_a_run_replaces_its_earlier_outputs(evtc):
    inputs = operands(2, 3, 4)
    for sign in (1, -1):
        evtc("run", "-e", f"D = {sign} * accum", *evtc.bind(inputs), "--out", "D=y.safetensors")
        assert_agrees(safetensors.numpy.load_file(evtc.folder / "y.safetensors")["D"], sign * product(inputs))

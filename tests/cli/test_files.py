"""Reading and writing .npy files, and programs as people save them."""

import io
import os
import pickle
import pty

import numpy as np
import pytest
from harness import assert_agrees, integers, operands, product, zero_operands

ADD = ("run", "-e", "D: f32 = accum + C")
C = np.arange(6, dtype=np.float32).reshape(2, 3)


def saved(array, save=np.save, **options):
    file = io.BytesIO()
    save(file, array, **options)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}")


def add_file(evtc, contents, *options, status=0):
    (evtc.folder / "c.npy").write_bytes(contents)
    return evtc(*ADD, *evtc.bind(zero_operands(2, 3)), "--in", "C=c.npy", "--out", "D=d.npy", *options, status=status)


@pytest.mark.parametrize("code", "?bBhHiIqQefdg")
def test_every_numpy_type_in_both_orders_and_byte_orders(evtc, code):
    lowest = 0 if code in "?BHIQ" else -100
    for byte_order in "<>":
        for order in "CF":
            array = np.array([[lowest, 0, 1], [2, 3, 127]], np.dtype(code).newbyteorder(byte_order), order=order)
            add_file(evtc, saved(array))
            assert_agrees(evtc.load("d.npy"), array)


@pytest.mark.parametrize(
    "contents",
    [
        *(saved(C, np.lib.format.write_array, version=(major, 0)) for major in (1, 2, 3)),
        with_header('{"shape":(2L,3L),"fortran_order":False,"descr":"<f4"}\n', C.tobytes()),
        saved(C) + saved(-C),
    ],
    ids=["version 1", "version 2", "version 3", "another writer's header", "a second array follows"],
)
def test_forms_of_the_format(evtc, contents):
    add_file(evtc, contents)
    assert_agrees(evtc.load("d.npy"), C)


@pytest.mark.parametrize(("dtype", "note"), [("f8", "f64, so C is read as f32"), ("u8", "u64, so C is read as i64")])
def test_narrowing_is_noted_unless_a_type_is_asked_for(evtc, dtype, note):
    assert note in add_file(evtc, saved(C.astype(dtype))).err
    assert "read as" not in add_file(evtc, saved(C.astype(dtype)), "--type", "C=f16").err
    assert "read as" not in add_file(evtc, saved(C)).err


def test_f64_is_rounded_once(evtc):
    add_file(evtc, saved(np.full((2, 3), 2049 + 2.0**-30)), "--type", "C=f16")
    assert_agrees(evtc.load("d.npy"), np.full((2, 3), 2050))


BAD_FILES = {
    "empty": (b"", "is empty"),
    "text": (b"1,2,3\n4,5,6\n", "not a .npy, .npz or .safetensors file"),
    "cut in the magic": (saved(C)[:4], "truncated"),
    "cut in the header": (saved(C)[:40], "truncated"),
    "cut in the data": (saved(C)[:-1], "takes 24 bytes, and only 23"),
    "pickle": (pickle.dumps(C), "pickle"),
    "objects": (saved(C.astype(object)), "pickled"),
    "structured": (saved(np.zeros((2, 3), "f4,i4")), "structured"),
    "complex": (saved(C.astype(np.complex64)), "complex"),
    "strings": (saved(C.astype(str)), "strings"),
    "opaque": (saved(np.zeros((2, 3), "V4")), "does not name"),
    "oversized header": (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{", "oversized header"),
    "a later version": (saved(C).replace(b"NUMPY\x01", b"NUMPY\x04"), "version 4.0"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "damaged"),
    "negative extent": (with_shape((-2, 3)), "damaged"),
    "nine dimensions": (saved(np.zeros((1,) * 9)), "more than 8 dimensions"),
    "huge extent": (with_shape((10**30,)), "too large"),
    "huge count": (with_shape((2**32, 2**32)), "too large"),
    "a shape far beyond its data": (with_shape((2**20, 2**20)), "truncated"),
    "wide u64": (saved(np.full((2, 3), 2**63, np.uint64)), "9223372036854775808, which does not fit i64"),
    "wide f64": (saved(np.full((2, 3), 1e300)), "does not fit f32"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause_and_earlier_output_stays(evtc, name):
    contents, cause = BAD_FILES[name]
    (evtc.folder / "d.npy").write_bytes(b"earlier")
    message = add_file(evtc, contents, status=2).err
    assert cause in message
    assert "c.npy" in message
    assert (evtc.folder / "d.npy").read_bytes() == b"earlier"


def signature_of(evtc, program, inputs, *options):
    report = evtc.json("emit", "-e", program, *evtc.bind(inputs), "--format", "ir", *options)
    return {tensor["name"]: tensor for tensor in report["signature"]}


def test_files_keep_their_order_unless_a_layout_is_given(evtc):
    inputs = {"A": np.asfortranarray(integers((2, 4))), "B": integers((4, 3)), "C": np.asfortranarray(C)}
    kept = signature_of(evtc, "D = accum + C", inputs)
    assert [kept[name]["strides"] for name in "ABCD"] == [[1, 2], [3, 1], [1, 2], [3, 1]]
    changed = signature_of(evtc, "D = accum + C", inputs, "--layout-a", "row", "--layout-b", "col")
    assert [changed[name]["strides"] for name in "AB"] == [[4, 1], [1, 4]]


def test_numbers_and_files_of_rank_0_go_by_value(evtc):
    inputs = {**operands(2, 3, 4), "C": "-1e-3", "rank0": np.array(2, np.float16), "single": np.float32([2])}
    signature = signature_of(evtc, "D = accum * C * rank0 * single", inputs)
    assert [signature[name]["by_value"] for name in ("C", "rank0", "single")] == [True, True, False]


def test_written_files_are_as_numpy_writes_them(evtc):
    inputs = operands(2, 3, 4)
    evtc.run("D = accum + 0.0; S = sum(accum); P = accum[0] > 0", inputs, "D S P")
    accum = product(inputs) + 0
    for name, array in {"D": np.float16(accum), "S": np.float32(accum.sum()), "P": accum[0] > 0}.items():
        written = (evtc.folder / f"out-{name}.npy").read_bytes()
        assert written.replace(b" ", b"")[10:] == saved(array).replace(b" ", b"")[10:]
        assert (len(written) - array.nbytes) % 64 == 0


def test_standard_input_and_output_carry_arrays(evtc):
    done = evtc(*ADD, *evtc.bind(zero_operands(2, 3)), "--in", "C=-", "--out", "D=-", stdin=saved(C))
    assert_agrees(np.load(io.BytesIO(done.stdout)), C)


@pytest.mark.parametrize(
    ("second", "cause"),
    [("absent/e.npy", "No such file"), (".", "Is a directory"), ("./d.npy", "one file"), ("/dev/full", "No space")],
)
def test_no_output_is_written_unless_all_can_be(evtc, second, cause):
    inputs = evtc.bind(operands(2, 3, 4))
    (evtc.folder / "d.npy").write_bytes(b"earlier")
    evtc.refuses(
        "run", "-e", "D = accum; E = -accum", *inputs, "--out", "D=d.npy", "--out", f"E={second}", saying=cause
    )
    assert (evtc.folder / "d.npy").read_bytes() == b"earlier"
    assert sorted(os.listdir(evtc.folder)) == ["A.npy", "B.npy", "d.npy"]


@pytest.mark.parametrize("words", [["--help"], ["--version", "--json"], ["emit", "-e", "D = accum"]])
def test_a_full_standard_output_is_noticed(evtc, words):
    with open("/dev/full", "wb") as full:
        assert "No space" in evtc(*words, stdout=full, status=2).err


def test_binary_data_is_kept_from_a_terminal(evtc):
    ours, terminal = pty.openpty()
    for words in (["emit", "--format", "cubin"], ["run", *evtc.bind(operands(2, 3, 4)), "--out", "D=-"]):
        assert "terminal" in evtc(*words, "-e", "D = accum", stdout=terminal, status=2).err
    os.close(ours)
    os.close(terminal)


PROGRAM = '''"""Größe: a docstring."""
def twice(x):
    return 2 * x  # a comment

D = twice(
    accum,
)
'''


@pytest.mark.parametrize(
    "contents",
    [
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.encode("utf-8-sig"),
        PROGRAM.replace("    ", "\t").encode(),
        PROGRAM.replace("\n", "  \n").encode(),
        PROGRAM.strip().encode(),
        "".join("    " + line for line in PROGRAM.splitlines(keepends=True)).encode(),
    ],
    ids=["CRLF", "BOM", "tabs", "trailing spaces", "no last newline", "indented"],
)
def test_programs_as_people_save_them(evtc, contents):
    inputs = operands(2, 3, 4)
    (evtc.folder / "my program.evt").write_bytes(contents)
    evtc("run", "my program.evt", *evtc.bind(inputs), "--out", "D=d.npy")
    assert_agrees(evtc.load("d.npy"), 2 * product(inputs))

"""emit --format c, as far as a compiler can judge it. tests/export runs the result."""

import shutil
import subprocess

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
USER = """
#include "pair.h"
#include "pair.h"
#include <cstring>
int main() {
    evt_error error;
    evt_tensor tensor = {"Q", nullptr, EVT_DEVICE, EVT_F16, 0, {}, {}};
    evtc_3_odd___name_launch(&tensor, 1, nullptr, 0, nullptr, &error);
    return !std::strstr(error.message, "no input or output named 'Q'");
}
"""


def test_the_pair_stands_alone(evtc, tmp_path):
    def tool(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    name = '3 odd*"?name'
    problem = ("--gemm", "256x256x256", "--arch", "sm_80", "--in-place", "größe=C")
    report = evtc.json("emit", "-e", "größe = accum * β + C", *problem, "-o", name + ".c")
    assert 'may be the very same view as "C"' in (tmp_path / report["header"]).read_text()
    assert (report["prefix"], report["header"]) == ("evtc_3_odd___name", name + ".h")
    for compiler in filter(shutil.which, ("clang", "cc")):
        tool(compiler, "-std=c11", *WARNINGS, "-c", name + ".c", "-o", "pair.o")
    defined = tool("nm", "--defined-only", "--extern-only", "--format=just-symbols", "pair.o").split()
    assert defined == ["evtc_3_odd___name_launch", "evtc_3_odd___name_workspace_size"]
    needed = set(tool("nm", "--undefined-only", "--format=just-symbols", "pair.o").split())
    assert not needed & {"exit", "abort", "printf", "fprintf", "puts", "fwrite", "stdout", "stderr"}

    (tmp_path / (name + ".h")).rename(tmp_path / "pair.h")
    (tmp_path / "user.cpp").write_text(USER)
    tool("c++", *WARNINGS, "-c", "user.cpp")
    tool("cc", "user.o", "pair.o", "-pthread", "-ldl", "-o", "user")
    tool("./user")


def test_refusals(evtc, tmp_path):
    emit = ("emit", "-e", "D = accum", "--gemm", "64x64x64")
    evtc.refuses(*emit, "--format", "c", saying="-o NAME.c")
    evtc.refuses(*emit, "--arch", "sm_80,sm_90a", "-o", "k.cu", saying="only --format c")
    evtc.refuses(*emit, "--arch", "sm_80,", "-o", "k.c", saying="--arch")
    evtc.refuses(*emit, "--in-place", "D=A", "-o", "k.c", saying="other than A or B")
    (tmp_path / "k.h").mkdir()
    evtc.refuses(*emit, "-o", "k.c", saying="k.h")
    assert not (tmp_path / "k.c").exists()

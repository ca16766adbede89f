"""evtc cache list and clear."""

from harness import Evtc

EMIT = ("emit", "-e", "D = accum", "--gemm", "64x64x64", "--arch", "sm_80", "-o", "k.ptx")


def test_list_and_clear_touch_only_entries(tmp_path):
    cache = tmp_path / "cache"
    evtc = Evtc(tmp_path, cache)
    assert evtc.json("cache", "list")["entries"] == []
    assert evtc.json("cache", "clear")["count"] == 0

    evtc(*EMIT)
    (entry,) = cache.glob("*/*")
    (cache / "notes.txt").write_text("not an entry")
    listing = evtc.json("cache", "list")
    assert [(item["path"], item["bytes"]) for item in listing["entries"]] == [(str(entry), entry.stat().st_size)]
    assert (listing["folder"], listing["count"], listing["bytes"]) == (str(cache), 1, entry.stat().st_size)

    assert evtc.json("cache", "clear")["count"] == 1
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["notes.txt"]


def test_other_words_are_refused(evtc):
    evtc.refuses("cache", saying="evtc cache list")
    evtc.refuses("cache", "purge", saying="evtc cache clear")
    evtc.refuses("cache", "clear", "all", saying="one word")

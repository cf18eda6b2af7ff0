import errno
import fcntl
import threading

from opbake.pipeline.workspace import claimed


def test_a_context_is_removed_only_once_its_build_has_let_go(tmp_path):
    context, waiting, seen = tmp_path / "context-1", threading.Event(), []

    def second_build():
        with claimed(tmp_path, lambda _: waiting.set()):
            seen.append(context.exists())

    with claimed(tmp_path, print):
        context.mkdir()
        (second := threading.Thread(target=second_build)).start()
        assert waiting.wait(30)
        assert context.exists()
    second.join()
    assert seen == [False]


def test_where_a_folder_cannot_be_locked_no_context_is_removed(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / "context-1").mkdir()
    with claimed(tmp_path, print):
        assert (tmp_path / "context-1").exists()

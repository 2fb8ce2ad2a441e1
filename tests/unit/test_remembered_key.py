"""With --host and no -i, a command uses the key of the last deploy."""

from readyup.supervisor.operations.targets import resolve_target


def test_the_key_of_the_last_deploy_is_used_while_its_file_exists(tmp_path, monkeypatch):
    def target(identity=None):
        return resolve_target("shop", None, ["deploy@10.0.0.5"], identity, None, None)

    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path / "state"))
    key = tmp_path / "key"
    key.touch()
    target(str(key)).update(print, since=1.0)
    assert target().settings["identity"] == str(key)

    key.unlink()

    assert "identity" not in target().settings
    assert target(str(key)).settings["identity"] == str(key)

import pytest

from keras_caption.cli.main import main


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "balls.keras"
    trained("soft").save(path, include_optimizer=False)
    return path


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        result, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert result == status, printed.err
        return printed

    return run

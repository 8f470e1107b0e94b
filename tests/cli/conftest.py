import pytest

from keras_caption.cli.main import main


@pytest.fixture(scope="module")
def model(trained_file):
    return trained_file("soft")


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        result, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert result == status, printed.err
        return printed

    return run

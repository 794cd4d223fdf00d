import pytest
from sql_databases import duckdb_database, postgres_database, sqlite_database


@pytest.fixture(scope="session")
def duckdb():
    with duckdb_database() as database:
        yield database


@pytest.fixture(scope="session")
def sqlite():
    with sqlite_database() as database:
        yield database


@pytest.fixture(scope="session")
def postgres():
    with postgres_database() as database:
        yield database


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def database(request):
    """Each database in turn."""
    return request.getfixturevalue(request.param)

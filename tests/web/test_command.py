"""`everycall playground` and its guard, asked over the loopback port that the test started it on."""

import http.client
import socket
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from web.shop import playground


def ask(address, path=None, method="GET", body=None, **headers):
    parts = urlsplit(address)
    with closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)) as connection:
        connection.request(method, path or parts.path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def test_its_own_address_is_served_with_a_content_security_policy(shop_address):
    status, text, headers = ask(shop_address)
    assert (status, "shop.parse_total" in text) == (200, True)
    assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert "set-cookie" not in headers
    assert ask(shop_address, Host="localhost:8123")[0] == 200


@pytest.mark.parametrize("path", ["/", "/runs", "/sql.csv?sql=SELECT+1", "/static/page.js", "/wrong/runs", "/%C3%A9/"])
def test_nothing_is_served_without_the_token(shop_address, path):
    status, text, _ = ask(shop_address, path)
    assert (status, "everycall playground" in text) == (403, True)


@pytest.mark.parametrize(
    "headers",
    [{"Host": "site.test"}, {"Host": "localhost.site.test:80"}, {"Origin": "http://site.test"}, {"Origin": "null"}],
    ids=str,
)
def test_another_site_can_neither_read_nor_post(shop, shop_address, headers):
    [(run_id,)] = shop.sql("SELECT min(run_id) FROM runs")
    assert ask(shop_address, **headers)[0] == 403
    assert ask(f"{shop_address}runs/{run_id}/feedback", None, "POST", "rating=good", **headers)[0] == 403
    assert shop.sql("SELECT count(*) FROM feedback") == [(0,)]


@pytest.mark.parametrize(
    ("body", "status"), [("rating=7", 400), ("", 400), ("rating=good&comment=" + "x" * 2**18, 413)]
)
def test_a_bad_rating_is_refused(shop, shop_address, body, status):
    [(run_id,)] = shop.sql("SELECT min(run_id) FROM runs")
    assert ask(f"{shop_address}runs/{run_id}/feedback", None, "POST", body)[0] == status
    assert shop.sql("SELECT count(*) FROM feedback") == [(0,)]


def test_another_store_is_read_and_rated(record, tmp_path_factory):
    project = record("x = 1")
    [(run_id,)] = project.sql("SELECT run_id FROM runs")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    with playground(project, "--from", str(project.root), cwd=elsewhere) as address:
        assert ask(f"{address}runs/{run_id}/feedback", None, "POST", "rating=good")[0] == 303
    assert project.sql("SELECT run_id, rating FROM feedback") == [(run_id, 1)]
    assert list(elsewhere.iterdir()) == []


def test_the_browser_is_given_a_private_file_and_not_the_token(project):
    project.write(f"#!{sys.executable}\nimport sys\nopen('opened', 'w').write(sys.argv[1] + '\\n')", "browser")
    (project.root / "browser").chmod(0o700)
    project.env["BROWSER"] = str(project.root / "browser")
    server = project.spawn("playground", "--port", "0")
    address = server.stdout.readline().split()[-1]
    opened, deadline = project.root / "opened", time.monotonic() + 60
    while not (opened.exists() and opened.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    page = project.root / opened.read_text().strip().removeprefix("file://")
    assert address in page.read_text()
    assert page.parent.stat().st_mode & 0o077 == 0
    server.terminate()
    server.wait(60)
    assert not page.parent.exists()


def test_a_port_in_use_and_a_missing_store_are_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("playground", "--port", str(taken.getsockname()[1]), "--no-browser")
    assert done.returncode != 0
    assert done.stderr.endswith("it is in use. Choose another with --port.\n")
    assert "There is no store at" in project.cli("playground", "--from", "nowhere", "--no-browser").stderr

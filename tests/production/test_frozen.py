"""A program that PyInstaller has bundled."""

UNUSED = "IPython chdb duckdb fastapi jinja2 mcp numpy pandas pyarrow pydantic pytest setuptools sqlglot starlette rich"


def test_a_bundle_counts_the_projects_modules_and_no_library(project):
    project.write("import idna\ndef share(n):\n    idna.encode('é')\n    return 10 // n", "helpers.py")
    project.write("import everycall\neverycall.start()\nimport helpers\ndef main(): print(helpers.share(2))\nmain()")
    built = project.call("pyinstaller", *(f"--exclude-module={name}" for name in UNUSED.split()), "app.py", timeout=600)
    assert built.returncode == 0, built.stderr
    done = project.call("dist/app/app")
    assert (done.stdout, done.stderr) == ("5\n", "")
    assert project.sql("SELECT fqn, calls_started FROM calling_contexts WHERE fqn <> 'app' ORDER BY 1") == [
        ("app.main", 1),
        ("helpers.<module>", 1),
        ("helpers.share", 1),
    ]

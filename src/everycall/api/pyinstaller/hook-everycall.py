"""Tell PyInstaller what the compiled modules import, and note which packages are libraries and not the project's."""

import ast
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from PyInstaller.config import CONF

import everycall
from everycall.api.startup import IN_PROCESS
from everycall.recorder.identity import distributions
from everycall.recorder.identity.project_code import BUNDLED_LIBRARIES

package = Path(everycall.__file__).parent
hiddenimports = ["everycall._cython"]
for source in package.rglob("*.py"):
    module = ".".join(source.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    if not module.startswith(IN_PROCESS):
        continue
    hiddenimports.append(module)
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.Import):
            hiddenimports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            hiddenimports.append(str(node.module))
hiddenimports = [name for name in hiddenimports if not name.startswith("cython")]

local = {
    path.partition("/")[0].removesuffix(".py")
    for folder in sys.path
    for path in distributions.local_installs(folder)[0]
}
listing = Path(CONF["workpath"], BUNDLED_LIBRARIES)
listing.write_text("\n".join({"everycall", *packages_distributions()} - local))
datas = [(str(listing), "everycall")]

import shutil
from pathlib import Path

import pytest

from tests.conftest import installed, require

MESA = "mesalib=26.2.3"
LAVAPIPE = {"backend": "vulkan", "conda": [MESA]}
LOADER = "libvulkan-loader"


@pytest.fixture(scope="session")
def mesa():
    with installed(MESA) as stack:
        yield stack.prefix


@pytest.fixture(scope="session")
def sdk():
    """Vulkan's headers, validation layer and compiler."""
    packages = LOADER, "libvulkan-headers", "vulkan-validation-layers", "glslang"
    with installed(*packages) as stack:
        yield stack.prefix


@pytest.fixture(scope="session")
def swiftshader():
    """The manifest of the driver that comes with Chromium."""
    browser = Path(shutil.which("chromium") or "/").resolve()
    places = (browser.parent, Path("/usr/lib/chromium"), Path("/usr/lib64/chromium-browser"))
    found = [path for place in places for path in place.glob("vk_swiftshader_icd.json")]
    require(found, "Chromium's SwiftShader")
    return found[0]

"""Small wheels, for the real uv to install."""

import zipfile


def write_wheel(folder, name, version, files, needs=()):
    folder.mkdir(exist_ok=True)
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    info = {
        "METADATA": about + "".join(f"Requires-Dist: {need}\n" for need in needs),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
        for file, content in info.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", content)

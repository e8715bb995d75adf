"""A stand-in for docker, podman, enroot and apptainer, by the name under which it is started.

It isolates nothing: a container is this Python, with only the image's variables. The folder above
its own has `registry/TAG` and `held/TAG` with an image's id, and `calls` with each command line.
"""

# ruff: noqa: T201

import json
import os
import sys
from pathlib import Path

STORE, NAME = Path(sys.argv[0]).parents[1], Path(sys.argv[0]).name


def file_of(place, reference):
    (STORE / place).mkdir(exist_ok=True)
    return STORE / place / reference.rpartition("/")[2]


def in_registry(reference):
    if not (file := file_of("registry", reference)).exists():
        sys.exit(
            f"FATAL: Unable to handle {reference}" if NAME == "apptainer" else "manifest unknown"
        )
    return file.read_text()


def run(image_id, command, **env):
    env |= {"PATH": f"{Path(sys.executable).parent}:/bin", "IMAGE": image_id}
    try:
        os.execvpe(command[0], command, env | {"NVIDIA_VISIBLE_DEVICES": "all"})
    except OSError:
        sys.exit(f'exec: "{command[0]}": executable file not found in $PATH')


def after(words, flags_with_values):
    """Returns the words from the first that is no flag."""
    while words[0].startswith("-"):
        words = words[2 if words[0] in flags_with_values else 1 :]
    return words


def main():
    with (STORE / "calls").open("a") as calls:
        print(json.dumps([NAME, *sys.argv[1:]]), file=calls)
    match sys.argv[1:]:
        case ["info"] if (STORE / f"{NAME}-is-down").exists():
            sys.exit("permission denied while trying to connect to the daemon")
        case ["info"] | ["rm", "--force", _]:
            pass
        case ["image", "inspect", reference]:
            if not (file := file_of("held", reference)).exists():
                sys.exit(f"No such image: {reference}")
            origin = f"{reference.rpartition(':')[0]}@sha256:{file.read_text()}"
            origins = [] if file.name.startswith("built") else [origin]
            # The later its id stands in the alphabet, the later it was built.
            created = f"{2000 + int(file.read_text()[0], 16)}-01-01T00:00:00.123456789Z"
            image = {"Id": f"sha256:{file.read_text()}", "Created": created}
            print(json.dumps([image | {"RepoDigests": origins}]))
        case ["tag", image_id, reference]:
            file_of("held", reference).write_text(image_id)
        case ["pull", *_] if (STORE / "refusal").exists():
            sys.exit((STORE / "refusal").read_text())
        case ["pull", "--quiet", reference]:
            file_of("held", reference).write_text(in_registry(reference))
        case ["run", *words]:
            (program,) = (w.partition("=")[2] for w in words if w.startswith("--entrypoint="))
            image_id, *arguments = after(words, ())
            run(image_id, [program, *arguments])
        case ["digest", uri]:
            print(f"sha256:{in_registry(uri)}")
        case ["import", "-o", file, uri]:
            Path(file).write_text(f"hsqs{in_registry(uri)}")
        case ["start", *words]:
            file, *command = after(words, ("--rc", "--mount"))
            run(Path(file).read_text().removeprefix("hsqs"), command)
        case ["exec", *words]:
            source, *command = after(words, ("--pwd", "--bind"))
            image_id = in_registry(source) if "://" in source else Path(source).read_text()
            run(image_id, command, APPTAINER_CONTAINER=f"/cache/oci-tmp/{image_id}")
        case _:
            sys.exit("unknown command")


main()

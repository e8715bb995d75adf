"""Types that read the values of a matrix or a machine file as people write them."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from perfgate.model import units
from perfgate.model.fleet import Wave
from perfgate.model.metrics import (
    LIMIT_ONLY,
    METRIC_NAMES,
    can_have_limit,
    is_metric,
    kind_of,
)
from perfgate.model.policy import Limit, is_floor
from perfgate.scrubber.text import hide_keys

T = TypeVar("T")
_SHELL_OPERATORS = frozenset(["&&", "||", "|", ";", ">", ">>", "<", "&"])
_LIMIT = re.compile(r"\s*([\w. -]+?)\s*(\bunder\b|\bover\b|<=?|>=?)\s*(.+)", re.IGNORECASE)
_RATES = {"bandwidth": units.parse_byte_rate, "flops": units.parse_flop_rate}
_BY_UNIT: dict[str, Callable[[object], float]] = {
    "s": units.parse_seconds,
    "B": units.parse_size,
    "B/cycle": units.parse_size,
}


def shell_operator_in(argv: Sequence[str]) -> str | None:
    """Returns the first word that only a shell would understand."""
    return next((word for word in argv if word in _SHELL_OPERATORS), None)


def _parse_limit(written: object) -> Limit:
    match = _LIMIT.fullmatch(str(written)) if len(str(written)) <= 200 else None
    on = re.sub(r"[ -]", "_", match[1].lower()) if match else ""
    if not match or not can_have_limit(on):
        names = (*LIMIT_ONLY, *(name for name in METRIC_NAMES if can_have_limit(name.lower())))
        raise ValueError(
            f"'{written}' is not a limit such as 'p99 under 200us' or 'bandwidth over 20GB/s'; "
            f"limits are on {', '.join(names)}"
        )
    if (match[2].lower()[0] in "o>") != is_floor(on):
        raise ValueError(f"a limit on {on} says '{'over' if is_floor(on) else 'under'}'")
    unit = kind_of(on).unit
    bound = (_RATES.get(on) or _BY_UNIT.get(unit, units.parse_number))(match[3])
    if not bound:
        raise ValueError("a limit must be above zero")
    return Limit(on, float(bound))


def _parse_ceiling(written: object) -> float:
    in_bytes = str(written).strip().endswith("B")
    return units.parse_size(written) if in_bytes else units.parse_fraction(written)


def _parse_wave(written: object) -> Wave:
    if type(written) is int and written > 0:
        return Wave(count=written)
    if str(written).strip().endswith("%") and 0 < (share := units.parse_fraction(written)) <= 1:
        return Wave(share=share)
    raise ValueError(f"'{written}' is neither a number of nodes nor a share such as 10%")


def _split(written: object) -> object:
    """Splits a command into words as a shell would. No shell ever runs it."""
    try:
        return shlex.split(written) if isinstance(written, str) else written
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}; write it as a list") from None


def _parse_pci_id(written: object) -> str:
    match = re.fullmatch(
        r"\[?(?:0x)?([0-9a-f]{4}) ?: ?(?:0x)?([0-9a-f]{4})]?", str(written).lower()
    )
    if not match:
        raise ValueError(f"'{written}' is not an id such as \"10de:2330\", which `lspci -nn` shows")
    return f"{match[1]}:{match[2]}"


def _known_metric(name: str) -> str:
    if not is_metric(name):
        raise ValueError(f"'{name}' is not a metric; those are {', '.join(METRIC_NAMES)}")
    return name


def _within(low: float, high: float, rule: str) -> AfterValidator:
    def check(value: float) -> float:
        if not low < value <= high:
            raise ValueError(f"it must be {rule}")
        return value

    return AfterValidator(check)


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"'{value}' is not {rule}")
        return value

    return AfterValidator(check)


def _refuse_key(name: str) -> str:
    """Returns the name, and refuses one that holds a secret key.

    A name cannot be hidden, since files are called and found by it.
    """
    if hide_keys(name) != name:
        raise ValueError(f"'{name}' holds a secret key, and a name stands in every report")
    return name


def text_schema(*examples: str, number: bool = False) -> WithJsonSchema:
    return WithJsonSchema(
        {"type": ["string", "number"] if number else "string", "examples": list(examples)}
    )


LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Fraction = Annotated[float, BeforeValidator(units.parse_fraction), text_schema("5%", number=True)]
Tolerance = Annotated[
    Fraction, _within(0, 100, "above 0%, or nothing could pass, and at most 10000%")
]
ErrorRate = Annotated[
    Fraction, _within(1e-9, 0.25, "above 0%, or nothing is ever decided, and at most 25%")
]
Seconds = Annotated[
    float,
    BeforeValidator(units.parse_seconds),
    text_schema("90s"),
    _within(0, 30 * 86400, "above zero and at most 720h"),
]
Pause = Annotated[
    float,
    BeforeValidator(units.parse_seconds),
    text_schema("10min", "0s"),
    _within(-1, 30 * 86400, "at most 720h"),
]
Count = Annotated[int, Field(gt=0, le=100_000, strict=True)]
Word = Annotated[str, matching(r"\s*+[^\x00]++", "usable: it is empty")]
Argv = Annotated[
    list[Word],
    BeforeValidator(_split),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
WaveText = Annotated[
    Wave, BeforeValidator(_parse_wave), WithJsonSchema({"type": ["string", "integer"]})
]
Bytes = Annotated[
    int, BeforeValidator(units.parse_size), text_schema("64MiB"), _within(0, 2**63, "above zero")
]
Ceiling = Annotated[
    float,
    BeforeValidator(_parse_ceiling),
    text_schema("20%", "96KiB", number=True),
    _within(0, 2**63, "above zero"),
]
LimitText = Annotated[Limit, BeforeValidator(_parse_limit), text_schema("p99 under 200us")]
Name = Annotated[
    str,
    matching(r"\w[\w.+@=-]{0,99}", "a name: use letters, digits and . _ - + only"),
    AfterValidator(_refuse_key),
]
PciId = Annotated[str, BeforeValidator(_parse_pci_id), text_schema("10de:2330")]
EnvName = Annotated[str, matching(r"[A-Za-z_]\w*", "the name of an environment variable")]
EnvGlob = Annotated[
    str, matching(r"(?!\d)(?:[\w*?]|\[!?[\w-]+\])+", "a variable's name, or a glob such as NCCL_*")
]
EnvValue = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    matching(r"[^\x00]*", "a value that a variable can have"),
    WithJsonSchema({"type": ["string", "integer"]}),
]
Size = Annotated[int, Field(gt=0, le=2**40, strict=True)]
Dtype = Literal[
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
Collective = Literal["all-reduce", "all-gather", "reduce-scatter", "all-to-all"]
Suite = Literal[
    "default", "full", "launch", "kernels", "transfers", "allocation", "build", "memory", "soak",
    "ai", "compile", "sustained", "fabric",
]  # fmt: skip
MetricName = Annotated[str, LOWER, AfterValidator(_known_metric)]
BackendName = Annotated[
    str,
    LOWER,
    AfterValidator(lambda name: name.replace("-", "_")),
    text_schema("opencl", "sycl", "level_zero", "cuda", "vulkan", "torch"),
]


class _OneOrMany:
    """A list of one may be written without its brackets."""

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        many = handler(core)
        return {"anyOf": [many, many["items"]]}


Many = Annotated[
    list[T],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    _OneOrMany(),
]


_SEVERAL_NAMES = {"type": "array", "items": {"type": "string"}, "minItems": 1, "uniqueItems": True}
Names = Annotated[Many[Name], WithJsonSchema({"anyOf": [{"type": "string"}, _SEVERAL_NAMES]})]


def _one_to_three(grid: list[int]) -> list[int]:
    if not 1 <= len(grid) <= 3:
        raise ValueError("it takes one to three sizes")
    return grid


Grid = Annotated[Many[Size], AfterValidator(_one_to_three)]


class Section(BaseModel):
    """A mapping in a YAML file. It refuses a key that it does not know."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )

"""Digests of what a matrix says, by which a later reader sees whether a result still holds.

They are the same wherever the matrix lies, and whatever its secrets are. A setting at its default
stays out, so that a release which adds one makes no result stale.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from perfgate.measure.benchmarks import select
from perfgate.model.plan import Plan, Sku
from perfgate.model.policy import Waiver
from perfgate.scrubber.digests import without_digest
from perfgate.scrubber.text import hide, hide_variable, hide_words
from perfgate.store.versions import stated_settings


def digest_of(content: object, home: Path | None = None) -> str:
    """Returns a digest of some settings, in which paths count as relative to `home`."""
    text = json.dumps(content, default=stated_settings, sort_keys=True, ensure_ascii=False)
    if home:
        text = text.replace(f'"{home.resolve()}/', '"./')
    return hashlib.sha256(hide(text).encode(errors="replace")).hexdigest()[:16]


def stack_definition(plan: Plan, name: str | None) -> str | None:
    """Returns a digest of the stack, or None if the matrix has no such stack."""
    if (stack := plan.stacks.get(name or "")) is None:
        return None
    stack = replace(
        stack,
        pip=tuple(sorted(stack.pip)),
        conda=tuple(sorted(stack.conda)),
        env={key: hide_variable(key, value) for key, value in stack.env.items()},
        launcher=tuple(hide_words(stack.launcher)),
    )
    return digest_of(stack, plan.path.parent)


def suite_definition(plan: Plan, sku: Sku) -> str:
    """Returns a digest of what the SKU is, what it runs, and each benchmark's rules."""
    policy, selected = plan.policy.of(sku.name), select(plan, sku)
    benchmarks = {
        benchmark.name: (
            {
                key: without_digest(part)
                for key, part in benchmark.without_secrets().identity.items()
            },
            benchmark.metrics,
            policy.rules_for(benchmark.name),
        )
        for benchmark in selected
    }
    # A rule may also be for one of the numbers that a program gives.
    has_programs = any(benchmark.is_program for benchmark in selected)
    of_numbers = [
        override for override in policy.overrides if has_programs and "/" in override.benchmark
    ]
    needs = sku.device, sorted(sku.requires), sku.opencl_c, sku.machine and sku.machine.name
    return digest_of((needs, benchmarks, of_numbers), plan.path.parent)


def terms_definition(plan: Plan, sku: Sku) -> str:
    """Returns a digest of the noise that is assumed, the hosts, and each output's check."""
    policy = plan.policy.of(sku.name)
    benchmarks = {
        benchmark.name: (
            benchmark.own and replace(benchmark.own, folder="", timeout=None, paths=()),
            (benchmark.bytes_moved, benchmark.flops, benchmark.peak, benchmark.ceilings),
        )
        for benchmark in (b.without_secrets() if b.own else b for b in select(plan, sku))
    }
    assumed = policy.drift, policy.card_spread, policy.schedule
    return digest_of((assumed, sku.when, benchmarks), plan.path.parent)


def waiver_definition(waiver: Waiver) -> str:
    """Returns a digest of a waiver, which stays the same when it is renewed or reworded."""
    covered = waiver.benchmark, waiver.metric, waiver.ceiling, waiver.capability
    return digest_of((*covered, waiver.fault) if waiver.fault else covered)

"""Random sequences of an operator's commands, with the canary's promises checked after each.

The commands, the controller, the journals and the locks are the real ones. Only the hooks'
processes, the nodes and the clock are made up. `play(seed, folder)` repeats a sequence exactly.
"""

import io
import json
import os
import random
import re
import shlex
import sys
from collections import Counter
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
from typer.main import get_command

from perfgate.canary.steering import Action, reach, send
from perfgate.canary.verdict import UNKNOWN
from perfgate.cli.app import app
from perfgate.commands import Output
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.job import Answer
from perfgate.fleet.jobs import ProveStack
from perfgate.judge.readings import loaded_by
from perfgate.matrix.hosts import expand_nodes
from perfgate.model.errors import InputError
from perfgate.model.findings import Code
from perfgate.model.fleet import HOOKS
from perfgate.store.journal import Journal
from tests.support.fleet import Node, World, cards
from tests.support.held_node import Killed

SKUS = {"a": ("a1", "a2", "a3", "a4", "a5"), "b": ("b1", "b2", "b3")}
STATES = ("rollout", "other state", "third")
ON_NEW = {"passed", "undecided", "unjudged"}
EITHER = {"changing", "lost"}


@cache
def _command():
    return get_command(app)


def values_of(flag, words):
    return [value for previous, value in pairwise(words) if previous == flag]


@dataclass
class Done:
    code: int | None  # None if it was killed.
    out: str
    err: str


class Site:
    """A made-up fleet under the real command line. Without a seed, nothing goes wrong by itself."""

    def __init__(self, folder, seed=None, **canary):
        self.folder, self.random = folder, random.Random(seed or 0)
        numbers = np.random.default_rng(seed or 0)
        nodes = {name: Node(sku, cards(numbers)) for sku, own in SKUS.items() for name in own}
        self.world = World(nodes, seed or 0, benchmarks=1, pinned=True)
        self.nodes, self.canary = nodes, {"max_out": 4, "controls": 1, "soak": "0s"} | canary
        self.out = {}  # Each node that is out of service has the folder whose rollout took it.
        self.outliving = {}  # Each hook that outlives its controller has its lock and its effect.
        self.down_until = dict.fromkeys(nodes, self.world.clock)
        self.reverted = set()  # These went back to the old stack behind perfgate's back.
        self.words, self.hooks, self.log, self.printed = (), [], [], []
        self.at_tick, self.ticks, self.at_wait = {}, 0, None
        self.seen = Counter()
        self.write_matrix()

    def write_matrix(self, **stacks):
        sku = {"device": {"type": "gpu"}, "baseline": "old", "candidate": "new"}
        matrix = {
            "version": 1,
            "stacks": {name: {"expect": {"driver": name}} for name in ("old", "new")} | stacks,
            "skus": {name: sku | {"nodes": nodes} for name, nodes in SKUS.items()},
            "fleet": {"transport": "local"},
            "canary": {"reboot_wait": "60s", "hooks": {name: f"true {name}" for name in HOOKS}}
            | self.canary,
        }
        (self.folder / "matrix.yaml").write_text(json.dumps(matrix))

    def __enter__(self):
        append = Journal._append
        stand_ins = {
            "perfgate.fleet.hooks.execute": self._execute,
            "perfgate.fleet.access.ask": self._ask,
            "perfgate.fleet.access.ask_alone": self._ask,
            "perfgate.canary.monitor.POLL": 3600,  # Its thread would make a run unrepeatable.
            "os.fsync": lambda file: None,
        }
        self._undo = undo = ExitStack()
        undo.enter_context(chdir(self.folder))
        undo.enter_context(patch.dict(os.environ, PERFGATE_LOCKS=str(self.folder / "locks")))
        for name, value in stand_ins.items():
            undo.enter_context(patch(name, value))
        undo.enter_context(
            patch.multiple(
                NodeAccess,
                each=lambda _, action, items: list(map(action, items)),
                now=lambda _: self.world.clock,
                sleep=lambda _, seconds: self._sleep(seconds),
            )
        )
        undo.enter_context(
            patch.object(Journal, "_append", lambda *given: (self._tick(), append(*given)))
        )
        return self

    def __exit__(self, *error):
        self.land()
        self._undo.close()

    def _tick(self):
        self.ticks += 1
        self.at_tick.pop(self.ticks, lambda: None)()

    def _sleep(self, seconds):
        self.world.sleep(seconds)
        if self.random.random() < 0.3:
            self.land()
        if self.at_wait and (presence := reach(Path(self.state))) and presence.waits_for:
            self.at_wait()

    def land(self):
        """Each hook that has outlived its controller does its work, and ends."""
        while self.outliving:
            lock, effect = self.outliving.popitem()[1]
            effect()
            os.close(lock)

    @property
    def state(self):
        return (values_of("--state", self.words) or ["rollout"])[0]

    @property
    def requested(self):
        named = expand_nodes(*values_of("--node", self.words))
        skus = values_of("--sku", self.words) or SKUS
        return {node for sku in skus for node in SKUS[sku] if not named or node in named}

    def _execute(self, argv, timeout, env, lock, **_):
        hook, name, state = argv[1], env["PERFGATE_NODE"], self.state
        if hook == "notify":
            self.world.notified.append((env["PERFGATE_EVENT"], env["PERFGATE_MESSAGE"]))
            return Output(None)
        node = self.nodes[name]
        assert name not in self.outliving, f"{hook} runs on {name} beside an earlier hook"
        assert "--apply" in self.words
        if hook == "apply":
            assert name in self.requested, f"{name} is changed, and was not requested"
            assert name in self.out, f"{name} is changed while it serves"
        if hook == "rollback":
            assert self.requested.intersection(SKUS[node.sku]), f"{name} is of another SKU"
        self.hooks.append((hook, name))
        self.log.append(f"    {hook} {name}")
        if hook in node.fails:
            return Output("it ended with status 1")

        def effect():
            if hook in ("apply", "rollback") and hook not in node.ignores:
                node.stack = env["PERFGATE_STACK"]
                self.reverted.discard(name)
                self.reboot(name, node.reboot)
            elif hook in ("reserve", "drain"):
                self.out[name] = state
            elif hook == "release":
                self.out.pop(name, None)

        try:
            self._tick()
        except Killed:
            self.outliving[name] = os.dup(lock), effect
            self.seen["hooks that outlived their controller"] += 1
            raise
        except SystemExit:
            effect()  # After a signal, perfgate lets a hook end.
            raise
        was_out = name in self.out
        effect()
        if hook == "reserve" and not was_out and "--all-at-once" not in self.words:
            assert list(self.out.values()).count(state) <= self.canary["max_out"], self.out
        return Output(None)

    def reboot(self, name, seconds):
        self.down_until[name] = self.world.clock + timedelta(seconds=seconds)

    def answers(self, name):
        node = self.nodes[name]
        is_up = self.world.clock >= self.down_until[name] and node.stack not in node.faults
        return is_up and name not in self.outliving

    def _ask(self, selection, name, job):
        self.nodes[name].down = int(self.world.clock < self.down_until[name])
        if isinstance(job, ProveStack):
            return Answer(tuple(one.measurement for one in self.world.visit(name, job.stack, 0)))
        self._tick()
        return Answer(self.world.visit(name, job.stack, job.runs))

    def cli(self, *words):
        """Runs a command, which may be while another is waiting."""
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), patch.object(sys, "argv", ["p", *words]):
            try:
                code = _command().main(list(words), "perfgate", standalone_mode=False) or 0
            except InputError as error:
                code = 2
                err.write(str(error))
            except (Killed, SystemExit):
                code = None
        return Done(code, out.getvalue(), err.getvalue())

    def run(self, line):
        """Runs a command as a shell would, and checks what its exit code and its words promise."""
        self.words = words = shlex.split(line)[1:]
        self.log.append(line)
        self.ticks, self.hooks = 0, []
        done = self.cli(*words)
        self.at_tick = {}
        self.log.append(f"  exit {done.code}\n{done.err}{done.out}")
        text = done.out + done.err
        self.printed = re.findall(r"(?m)(?:^to [^:]*: |`)(perfgate [^`\n]*)", text)
        for printed in self.printed:
            self._check_printed(shlex.split(printed)[1:], text)
        if "rollback" in words and "--apply" in words and done.code == 0:
            self._check_all_are_back()
        elif words[1:2] == ["--apply"]:
            self._check_go(done)
        return done

    def _check_printed(self, words, text):
        command = _command().commands[words[0]]
        if words[0] == "canary":
            state = (values_of("--state", words) or ["rollout"])[0]
            assert state == self.state or f"the rollout in {state}" in text, words
        else:
            assert command.make_context("", words[1:]).args == []

    def _check_all_are_back(self):
        self.seen["rollbacks that exited 0"] += 1
        journal = (self.folder / self.state / "journal.jsonl").read_text()
        for name in self.requested:
            if f'"{name}"' in journal:
                assert self.nodes[name].stack == "old", f"{name} is not back"
        before = {name: node.stack for name, node in self.nodes.items()}
        self.land()
        for name in self.requested:
            if f'"{name}"' in journal:
                assert self.nodes[name].stack == before[name], f"a late hook has changed {name}"

    def _check_go(self, done):
        for sku in re.findall(r"(?m)^GO +(\w+) \(", done.out):
            self.seen["GOs"] += 1
            remarks = re.findall(
                r"(?m)^(?:GO |     (?!loaded|on )|\S+ \w+: no clear answer).*", done.out + done.err
            )
            for name in SKUS[sku]:
                assert self.nodes[name].stack == "new" or name in " ".join(remarks), name

    def status(self, state, *flags):
        done = self.cli("canary", "status", "--json", "--state", state, "--out", "seen", *flags)
        return json.loads(done.out)

    def check_status(self, state, asks):
        """What `status` says of each node is what the node has, unless it could not know."""
        if not (self.folder / state / "journal.jsonl").exists():
            return
        status = self.status(state, *["--ask"] if asks else [])
        assert status["controller"] in ("gone", "finished")
        for sku in status["skus"]:
            assert "under way" not in sku["reason"]
            for said in sku["nodes"]:
                name, node = said["node"], self.nodes[said["node"]]
                if said["loaded"] == UNKNOWN:
                    assert not self.answers(name), (state, said)
                elif name not in self.reverted or (asks and self.answers(name)):
                    loaded = loaded_by((self.world.reading(name, 0, 1, 1, 0),))
                    assert said["loaded"] == loaded or (node.stack, said["loaded"]) == ("old", "")
                    assert said["stack"] in (node.stack, None), (state, said)
                    if said["status"] not in EITHER:
                        is_new = node.stack == "new"
                        assert (said["status"] in ON_NEW) == is_new, (state, said)


class Operator:
    """Draws each next step of a sequence."""

    def __init__(self, site):
        self.site, self.random = site, site.random
        self.usual = 0  # After a STOP, a rollout needs another folder.

    def maybe(self, chance, *words):
        return list(words) if self.random.random() < chance else []

    def state(self):
        """Mostly the folder in which there is still something to do, and else any."""
        journal = self.site.folder / STATES[self.usual] / "journal.jsonl"
        if journal.exists() and journal.read_text().count('"decision":"stop"') == len(SKUS):
            self.usual = min(self.usual + 1, len(STATES) - 1)
        state = (
            self.random.choice(STATES[:2]) if self.random.random() < 0.25 else STATES[self.usual]
        )
        return [] if state == STATES[0] else ["--state", state]

    def apply(self):
        sku = self.random.choice(list(SKUS))
        nodes = self.random.sample(SKUS[sku], self.random.randint(1, 3))
        flags = self.maybe(0.4, "--sku", sku) + self.maybe(0.3, "--node", ",".join(nodes))
        self.command(shlex.join(["perfgate", "canary", "--apply", *flags, *self.state()]))

    def rollback(self):
        flags = self.maybe(0.3, "--sku", self.random.choice(list(SKUS)))
        flags += self.maybe(0.2, "--all-at-once") + self.state()
        self.command(shlex.join(["perfgate", "canary", "rollback", "--apply", *flags]))

    def follow_advice(self):
        """Runs a command that the last one printed, exactly as it was printed."""
        advice = [line for line in self.site.printed if line.startswith("perfgate canary")]
        advice = [line for line in advice if not line.startswith("perfgate canary resume")]
        if not advice:
            return self.apply()
        self.site.seen["printed commands that were run"] += 1
        line = self.random.choice(advice)
        done = self.command(line)
        assert done.code != 2 or " holds " in done.err, f"{line} is refused"
        return None

    def command(self, line):
        site, moment = self.site, self.random.randint(1, self.random.choice([30, 80, 200]))
        upsets = [None, None, self.kill, self.kill, self.signal, self.reboot]
        if "rollback" not in line:
            upsets += [self.pause, self.stop, self.take_over]
        upset = self.random.choice(upsets)
        site.at_tick, site.at_wait = {moment: upset} if upset else {}, self.answer
        self.held_back_at, self.taken_over = None, False
        done = site.run(line)
        self.check_held_back()
        if self.taken_over:
            site.run(
                shlex.join(["perfgate", "canary", "rollback", "--apply", "--state", site.state])
            )
        return done

    def kill(self):
        self.site.seen["kills"] += 1
        raise Killed

    def signal(self):
        raise SystemExit(143)

    def order(self, word):
        site = self.site
        site.seen[f"{word}s"] += 1
        site.log.append(f"  {word}")
        assert site.cli("canary", word, "--state", site.state).code == 0
        if self.held_back_at is None:
            # The order may come between an apply's entry in the journal and its start.
            self.held_back_at = len(site.hooks) + 1

    def pause(self):
        self.order("pause")

    def stop(self):
        self.order("stop")

    def take_over(self):
        """This is a rollback's first half. The second must wait until the controller has ended."""
        self.site.seen["takeovers"] += 1
        self.site.log.append("  taken over")
        send(Path(self.site.state), reach(Path(self.site.state)), Action.YIELD)
        self.held_back_at, self.taken_over = len(self.site.hooks) + 1, True

    def check_held_back(self):
        if self.held_back_at is not None:
            later = self.site.hooks[self.held_back_at :]
            assert "apply" not in dict(later), "a node was changed against an order"

    def answer(self):
        """The controller waits, after a pause or for an approval."""
        site = self.site
        shown = site.cli("canary", "status", "--state", site.state, "--out", "seen").out
        assert "The controller is paused" in shown
        self.check_held_back()
        if self.random.random() < 0.2:
            self.stop()
        else:
            (line,) = re.findall(r"(?m)^to go on \(.*?\): (.*)", shown)
            site.seen["resumes"] += 1
            assert site.cli(*shlex.split(line)[1:]).out.endswith("It goes on.\n")
            self.held_back_at = None

    def any_node(self):
        return self.random.choice(list(self.site.nodes))

    def reboot(self):
        """Some nodes come back from an image, and so with the old stack."""
        site = self.site
        name = self.random.choice([*sorted(site.world.having("new")), self.any_node()])
        site.seen["reboots"] += 1
        site.reboot(name, self.random.choice([0, 0, 10, 40, 1000]))
        if site.nodes[name].stack == "new" and self.random.random() < 0.6:
            site.nodes[name].stack = "old"
            site.reverted.add(name)
        site.log.append(f"  {name} reboots into {site.nodes[name].stack}")

    def trouble(self):
        name = self.any_node()
        hook = self.random.choice(["reserve", "apply", "rollback", "release", "drain"])
        troubles = [
            ("fails", (hook,)),
            ("fails", (hook,)),
            ("ignores", (self.random.choice(["apply", "rollback"]),)),
            ("harm", 1.5),
            ("reboot", 20),
            ("faults", {self.random.choice(["old", "new"]): Code.HANG}),
        ]
        trouble = self.random.choice(troubles)
        self.site.log.append(f"{name}: {trouble}")
        setattr(self.site.nodes[name], *trouble)

    def mend(self):
        self.site.log.append("all is mended")
        self.site.land()
        self.site.world.sleep(2000)
        for node in self.site.nodes.values():
            node.fails, node.ignores, node.faults = (), (), {}

    def step(self):
        steps = {self.apply: 7, self.rollback: 2, self.follow_advice: 3}
        steps |= {self.trouble: 2, self.reboot: 1, self.mend: 1}
        self.random.choices(list(steps), list(steps.values()))[0]()
        self.site.seen["steps"] += 1
        for state in STATES:
            self.site.check_status(state, asks=self.random.random() < 0.3)

    def clean_up(self):
        """However it went, once the nodes are sound, rollbacks bring them all back into service."""
        site = self.site
        self.mend()
        states = [state for state in STATES if (site.folder / state / "journal.jsonl").exists()]
        line = "perfgate canary rollback --apply --all-at-once --state '{}'"
        for _ in states:
            codes = [site.run(line.format(state)).code for state in states]
            if not any(codes):
                break
        assert site.world.having("new") == set()
        drained = " ".join(
            note for state in states for sku in site.status(state)["skus"] for note in sku["notes"]
        )
        assert [name for name in site.out if name not in drained] == []
        assert "still reserved" not in drained


def play(seed, folder, steps=7):
    """Returns how often each kind of thing happened."""
    draw = random.Random(seed)
    canary = {
        "max_out": draw.randint(1, 6),
        "controls": draw.randint(0, 2),
        "waves": draw.choice([[1, "100%"], [1, "90%", "100%"], ["100%"]]),
        "soak": draw.choice(["0s", "2s"]),
        "may_skip": "40%",
        "approve": draw.random() < 0.25,
    }
    with Site(folder, seed, **canary) as site:
        operator = Operator(site)
        if draw.random() < 0.25:
            for name in SKUS[draw.choice(list(SKUS))][draw.randint(0, 2) :]:
                site.nodes[name].harm = 1.5
        try:
            for _ in range(draw.randint(0, 2)):
                operator.trouble()
            for _ in range(steps):
                operator.step()
            operator.clean_up()
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}, {canary}", *site.log]))
            raise
        return site.seen

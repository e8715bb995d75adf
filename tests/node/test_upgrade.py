"""The signs of an unfinished upgrade that the system gives, and what --expect-change asks for."""

from perfgate.judge.coverage import driver_changes
from perfgate.model.pair import Method, Pair
from perfgate.model.run import Target
from perfgate.node.probes.upgrade import not_installed, not_loaded
from tests.support.runs import fingerprint, measurement


def test_a_package_that_dpkg_has_not_configured(tmp_path, monkeypatch):
    states = tmp_path / "dpkg-query"
    monkeypatch.setenv("PATH", str(tmp_path))
    for state, expected in (("installed", 0), ("config-files", 0), ("half-configured", 1)):
        states.write_text(f"#!/bin/sh\necho 'installed rocm'\necho '{state} amdgpu-dkms'\n")
        states.chmod(0o755)
        left = list(not_installed("AMD", tmp_path))
        assert len(left) == expected
    assert "amdgpu-dkms is only half-configured" in left[0]


def test_either_of_intels_modules_will_do(tmp_path):
    assert "no kernel module (xe or i915)" in next(not_loaded("Intel", tmp_path))
    (tmp_path / "sys/module/i915").mkdir(parents=True)
    assert not list(not_loaded("Intel", tmp_path))


def test_a_change_is_expected_of_each_node_and_candidate_and_not_of_each_sku():
    def outcomes(*places):
        pairs = [
            Pair(
                measurement(target=Target(sku, node)),
                measurement(target=Target(sku, node), stack=stack, loaded=fingerprint(digest)),
                Method.UNPAIRED,
            )
            for sku, node, stack, digest in places
        ]
        return [finding.outcome for finding in driver_changes(pairs, is_expected=True)]

    changed = ("cuda", "n1", "new", "bb")
    assert outcomes(changed, ("vulkan", "n1", "mesa", "aa")) == [None, None]
    assert outcomes(changed, ("cuda", "n2", "new", "aa")) == [None, "broken"]
    assert outcomes(changed, ("cuda", "n1", "other", "aa")) == [None, "broken"]
